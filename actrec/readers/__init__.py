"""Files to frames and skeletons."""
