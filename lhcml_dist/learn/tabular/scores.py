"""Metrics with scikit-learn's names and definitions.

The default metrics are computed here, because scikit-learn's input validation takes longer than many fits.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binom, rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from lhcml_dist.learn.tabular.pipeline import Prediction

CLASSIFICATION_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc")
REGRESSION_METRICS = ("r2", "mae", "rmse")
_RECALL_SIGNIFICANCE_LEVEL = 0.1


def get_metric_sign(metric: str) -> int:
    """Return 1 if `metric` is maximized, and -1 if it is minimized."""
    return -1 if metric in ("mae", "rmse") else 1


def is_metric_defined(metric: str, y_true: np.ndarray, class_count: int) -> bool:
    """Return whether `metric` is defined on `y_true`. Most metrics need every class, and r2 needs nonzero variance."""
    if not len(y_true):
        return False
    if class_count:
        return metric == "accuracy" or metric.endswith("_micro") or len(np.unique(y_true)) == class_count
    return not metric.startswith(("r2", "d2_", "explained_variance")) or bool(np.ptp(y_true))


def compute_metrics(
    y_true: np.ndarray, prediction: Prediction, class_count: int, extra_metrics: Sequence[str] = ()
) -> dict[str, float]:
    """Compute the default metrics of the task, and `extra_metrics`.

    Parameters
    ----------
    y_true
        Class indices or regression targets.
    prediction
        The model's outputs for the same rows.
    class_count
        0 for regression. With more than two classes, metrics are macro-averaged.
    extra_metrics
        Names of scikit-learn scorers.

    Returns
    -------
    dict
        The value of each metric; NaN if it is undefined on these rows.

    Raises
    ------
    ValueError
        If a scorer is unknown or does not apply to the task.
    """
    if class_count:
        metrics = _compute_classification_metrics(y_true, prediction, class_count)
        estimator = _PrecomputedClassifier(prediction, class_count)
    else:
        metrics = _compute_regression_metrics(y_true, prediction["labels"])
        estimator = _PrecomputedRegressor(prediction)
    for name in set(extra_metrics) - set(metrics):
        try:
            metrics[name] = float(get_scorer(name)(estimator, None, y_true))
        except ValueError:
            if not class_count or len(np.unique(y_true)) == class_count:
                raise
            metrics[name] = np.nan  # many scorers need every class
    return metrics


def _compute_regression_metrics(y_true: np.ndarray, y_predicted: np.ndarray) -> dict[str, float]:
    mean_squared_error = np.square(y_predicted - y_true).mean()
    r2 = 1 - mean_squared_error / y_true.var() if np.ptp(y_true) else np.nan
    return {"r2": r2, "mae": np.abs(y_predicted - y_true).mean(), "rmse": np.sqrt(mean_squared_error)}


def _compute_classification_metrics(y_true: np.ndarray, prediction: Prediction, class_count: int) -> dict[str, float]:
    cell_indices = y_true * class_count + prediction["labels"]
    confusion = np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, class_count)
    correct_counts, true_counts, predicted_counts = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    present_classes = np.flatnonzero(true_counts)
    if class_count == 2:
        averaged_classes, class_scores = np.array([1]), {1: prediction["margins"]}
    else:
        averaged_classes = np.flatnonzero(true_counts + predicted_counts)
        class_scores = {label: prediction["probabilities"][:, label] for label in present_classes.tolist()}
    recalls = correct_counts / true_counts.clip(min=1)
    metrics = {
        "accuracy": correct_counts.sum() / len(y_true),
        "balanced_accuracy": recalls[present_classes].mean(),
        "precision": (correct_counts / predicted_counts.clip(min=1))[averaged_classes].mean(),
        "recall": recalls[averaged_classes].mean(),
        "f1": (2 * correct_counts / (true_counts + predicted_counts).clip(min=1))[averaged_classes].mean(),
        "roc_auc": float(np.mean([_compute_auc(y_true == label, scores) for label, scores in class_scores.items()])),
    }
    if class_count == 2 and not true_counts[1]:
        metrics["recall"] = np.nan
        if not predicted_counts[1]:  # a false positive would define these two
            metrics["precision"] = metrics["f1"] = np.nan
    return metrics


def _compute_auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve, from the Mann-Whitney statistic."""
    positive_count = int(is_positive.sum())
    pair_count = positive_count * (len(is_positive) - positive_count)
    if not pair_count:
        return np.nan
    return (rankdata(scores)[is_positive].sum() - positive_count * (positive_count + 1) / 2) / pair_count


def count_required_positives(recall: float) -> int:
    """Return the minimum number of positive rows for a threshold that reaches `recall` with 90% confidence."""
    return int(np.ceil(np.log(_RECALL_SIGNIFICANCE_LEVEL) / np.log(recall)))


def compute_recall_threshold(y_true: np.ndarray, probabilities: np.ndarray, recall: float) -> float:
    """Return the highest threshold on `probabilities` that reaches `recall` on new rows with 90% confidence."""
    positive_probabilities = np.sort(probabilities[y_true == 1])
    rank = int(binom.ppf(_RECALL_SIGNIFICANCE_LEVEL, len(positive_probabilities), 1 - recall))
    return float(positive_probabilities[max(0, rank - 1)])


class _PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Passes an existing prediction to a scikit-learn scorer."""

    def __init__(self, prediction: Prediction) -> None:
        self.prediction = prediction

    def predict(self, _: None) -> np.ndarray:
        return self.prediction["labels"]


class _PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Passes an existing prediction to a scikit-learn scorer."""

    def __init__(self, prediction: Prediction, class_count: int) -> None:
        self.prediction, self.class_count, self.classes_ = prediction, class_count, np.arange(class_count)

    def predict(self, _: None) -> np.ndarray:
        return self.prediction["labels"]

    def predict_proba(self, _: None) -> np.ndarray:
        return self.prediction["probabilities"]

    def decision_function(self, _: None) -> np.ndarray:
        return self.prediction["margins" if self.class_count == 2 else "probabilities"]
