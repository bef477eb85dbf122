"""Adapter from a user's fitted estimator to the `Predictor` interface."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from lhcml_dist.learn.tabular.calibration import convert_margins_to_probabilities
from lhcml_dist.learn.tabular.linear import LinearModel
from lhcml_dist.learn.tabular.pipeline import Prediction

# These predict the argmax of their probabilities, so calling `predict` too would only double the time.
_ARGMAX_CLASSIFIERS = (RandomForestClassifier, ExtraTreesClassifier)
_CALIBRATION_FOLDS = 5


@dataclass(frozen=True)
class ImportedEstimator:
    estimator: Any
    class_count: int
    calibration: LinearModel | None = None
    """Maps `_compute_scores` to probabilities, for a classifier without `predict_proba`."""

    def predict_values(self, x: np.ndarray) -> np.ndarray:
        return self.estimator.predict(x)

    def predict_classes(self, x: np.ndarray) -> Prediction:
        estimator, outputs = self.estimator, {}
        classes = np.asarray(getattr(estimator, "classes_", np.arange(self.class_count)))
        decisions = estimator.decision_function(x) if hasattr(estimator, "decision_function") else None
        if decisions is not None and decisions.ndim == 1:
            outputs["margins"] = decisions
        if type(estimator) is SVC and "margins" in outputs:
            outputs["labels"] = classes[(outputs["margins"] > 0).astype(int)]
        elif type(estimator) not in _ARGMAX_CLASSIFIERS:
            outputs["labels"] = np.asarray(estimator.predict(x)).astype(int)
        probabilities = np.zeros((len(x), self.class_count))
        if self.calibration:
            probabilities = self.calibration.predict_classes(self._compute_scores(x))["probabilities"]
        elif hasattr(estimator, "predict_proba"):
            probabilities[:, classes] = estimator.predict_proba(x)
        elif decisions is not None:
            probabilities[:, classes] = convert_margins_to_probabilities(decisions.reshape(len(x), -1))
        else:
            probabilities[np.arange(len(x)), outputs["labels"]] = 1
        return outputs | {"probabilities": probabilities}

    def fit_calibration(self, x: np.ndarray, y: np.ndarray, seed: int) -> "ImportedEstimator":
        """If the classifier lacks `predict_proba`, fit a logistic regression to its cross-validated scores."""
        if not self.class_count or hasattr(self.estimator, "predict_proba"):
            return self
        folds = StratifiedKFold(min(_CALIBRATION_FOLDS, np.bincount(y).min()), shuffle=True, random_state=seed)
        final_scores = self._compute_scores(x)
        scores = np.empty(final_scores.shape)
        for train, test in folds.split(x, y):
            estimator = clone(self.estimator)
            estimator.fit(x[train], y[train])
            fold_scores = replace(self, estimator=estimator)._compute_scores(x)
            # Offset and scale vary between fits. Align them with the final model's on their common training rows.
            gain = final_scores[train].std(0).max() / (fold_scores[train].std(0).max() or 1.0)
            scores[test] = (fold_scores[test] - fold_scores[train].mean(0)) * gain + final_scores[train].mean(0)
        scale = scores.std(0).max() or 1.0
        regression = LogisticRegression(max_iter=1000).fit(scores / scale, y)
        return replace(self, calibration=LinearModel(regression.coef_ / scale, regression.intercept_))

    def _compute_scores(self, x: np.ndarray) -> np.ndarray:
        if hasattr(self.estimator, "decision_function"):
            return self.estimator.decision_function(x).reshape(len(x), -1)
        return np.eye(self.class_count)[np.asarray(self.estimator.predict(x)).astype(int)]
