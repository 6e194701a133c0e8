"""From bytes to columns of checked values."""
