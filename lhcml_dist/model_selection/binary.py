"""Binary classification: the problem and the summary scores that collimator and vacuum share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.learn.tabular.splits import RowStructure
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.problem import Problem


def make_binary_problem(
    x: np.ndarray, labels: np.ndarray, columns: Sequence[str], classes: list[str], groups: np.ndarray | None = None
) -> Problem:
    """Return the problem of the rows whose label is 0 or 1, not NaN. Raises InputError unless both occur."""
    is_labelled = ~np.isnan(labels)
    if len(np.unique(labels[is_labelled])) < 2:
        raise InputError(f"labels: they have one class only. Give examples of both {classes[0]} and {classes[1]}.")
    structure = RowStructure(None if groups is None else np.unique(groups[is_labelled], return_inverse=True)[1])
    data = Dataset(x[is_labelled], labels[is_labelled].astype(int), 2)
    return Problem(data, Encoding(list(columns), classes), structure, "labels")


def summarize_predictions(
    labels: np.ndarray, predictions: np.ndarray, scores: np.ndarray, target_recall: float
) -> dict[str, Any]:
    """Return the precision and recall of `predictions`, and the best precision of `scores` at `target_recall`.

    An undefined ratio is 0.
    """
    from sklearn.metrics import precision_recall_curve

    true_positive_count = float(np.sum((labels == 1) & (predictions == 1)))
    precisions, recalls, _ = precision_recall_curve(labels, scores)
    return {
        "precision": true_positive_count / max(1, int(predictions.sum())),
        "recall": true_positive_count / max(1, int(labels.sum())),
        "precision_at_target_recall": float(precisions[recalls >= target_recall].max()),
    }
