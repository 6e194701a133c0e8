"""One stage per metric: reduce a batch to a change, and fold a change into series."""
