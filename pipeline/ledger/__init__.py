"""The records that replicas share, and the pure fold from records to totals."""
