"""Models for tabular features, with data splitting, metrics and model comparison."""
