"""Hyperparameter search over a model, a function or another study's job."""
