"""Nearest neighbours, as the training set and the search options."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from lhcml_dist.learn.tabular.pipeline import Prediction

_OPTIONS = ("n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric", "metric_params")


@dataclass(frozen=True)
class Neighbors:
    x: np.ndarray
    y: np.ndarray
    options: dict[str, Any]

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        return self._regressor.predict(x)

    def predict_classes(self, x: np.ndarray) -> Prediction:
        return {"probabilities": self._classifier.predict_proba(x)}

    @cached_property
    def _regressor(self) -> KNeighborsRegressor:
        return KNeighborsRegressor(**self.options).fit(self.x, self.y)

    @cached_property
    def _classifier(self) -> KNeighborsClassifier:
        return KNeighborsClassifier(**self.options).fit(self.x, self.y)


def fit_neighbors(estimator: Any, x: np.ndarray, y: np.ndarray) -> Neighbors:
    return Neighbors(x, y, {name: getattr(estimator, name) for name in _OPTIONS})
