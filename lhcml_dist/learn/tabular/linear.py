"""Logistic and ridge regression, as coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from lhcml_dist.learn.tabular.pipeline import Prediction


@dataclass(frozen=True)
class LinearModel:
    coefficients: np.ndarray
    """Shape (outputs, features). Two classes have one output."""
    intercepts: np.ndarray

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        return x @ self.coefficients.T + self.intercepts

    def predict_classes(self, x: np.ndarray) -> Prediction:
        logits = self.predict_values(x)
        if logits.shape[1] > 1:
            return {"probabilities": softmax(logits, axis=1)}
        return {"probabilities": expit(logits * [-1, 1]), "margins": logits[:, 0]}


def export_linear_model(estimator: Any) -> LinearModel:
    return LinearModel(np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_))
