"""A fitted model with its preprocessing. Field names are keys of the stored model format."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lhcml_dist.learn.tabular.preprocessing import Standardizer, Step

type Prediction = dict[str, np.ndarray]
"""Has `labels`. Classification adds `shares` (class probabilities) and `margins` (decision values)."""


class Predictor(Protocol):
    def predict_values(self, x: np.ndarray) -> np.ndarray:
        """Return the regression output for each row."""

    def predict_classes(self, x: np.ndarray) -> Prediction:
        """Return `shares`. `labels` defaults to their argmax, and `margins` to their last column."""


@dataclass(frozen=True)
class FittedPipeline:
    steps: list[Step]
    predictor: Predictor
    class_indices: np.ndarray
    """The class of each of the predictor's outputs. A training set may lack a class. Empty for regression."""
    target: Standardizer | None = None
    """The scaling of a regression target."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.compute_prediction(x, self.class_indices.max(initial=-1) + 1)["labels"]

    def transform(self, x: np.ndarray) -> np.ndarray:
        for step in self.steps:
            x = step.transform(x)
        return x

    def compute_prediction(self, x: np.ndarray, class_count: int) -> Prediction:
        """Preprocess `x` and return all outputs. `class_count` is 0 for regression."""
        x = self.transform(x)
        if not class_count:
            values = np.asarray(self.predictor.predict_values(x), float).ravel()
            return {"labels": values if self.target is None else self.target.inverse_transform(values)}
        outputs, probabilities = self.predictor.predict_classes(x), np.zeros((len(x), class_count))
        probabilities[:, self.class_indices] = outputs["probabilities"]
        labels = self.class_indices[outputs.get("labels", outputs["probabilities"].argmax(1))]
        return {
            "labels": labels,
            "probabilities": probabilities,
            "margins": outputs.get("margins", probabilities[:, -1]),
        }


def expand_binary_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Add the column of class 0 if `probabilities` has only that of class 1."""
    probabilities = probabilities.reshape(len(probabilities), -1)
    return np.hstack([1 - probabilities, probabilities]) if probabilities.shape[1] == 1 else probabilities
