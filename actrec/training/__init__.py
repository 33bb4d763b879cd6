"""Data, folds and the experiment driver."""
