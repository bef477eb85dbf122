"""Cross-validation, feature selection, hyperparameter search and saved models, shared by the tabular studies."""
