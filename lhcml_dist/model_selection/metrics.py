"""Validation of the `metric` setting."""

import numpy as np
from sklearn.metrics import get_scorer_names

from lhcml_dist.errors import InputError, format_list, suggest_choice
from lhcml_dist.learn.tabular import scores
from lhcml_dist.learn.tabular.models import Dataset


def check_metric_name(metric: str | None, *class_counts: int) -> str:
    """Return `metric` in lower case, or the default. Raises InputError unless it exists for one of `class_counts`."""
    built_in_metrics = [name for class_count in class_counts for name in _get_built_in_metrics(class_count)]
    name = (metric or built_in_metrics[0]).lower()
    valid_names = [*built_in_metrics, *get_scorer_names()]
    if name not in valid_names:
        raise InputError(f"metric: there is no '{metric}' for this task. {suggest_choice(name, valid_names)}")
    return name


def resolve_metric(metric: str | None, data: Dataset) -> str:
    """Like `check_metric_name`, and also check that the metric accepts the labels of `data`."""
    name = check_metric_name(metric, data.class_count)
    probabilities = np.eye(data.class_count)[data.y] if data.class_count else data.y[:, None]
    perfect_prediction = {"labels": data.y, "probabilities": probabilities, "margins": probabilities[:, -1]}
    try:
        scores.compute_metrics(data.y, perfect_prediction, data.class_count, [name])
    except (ValueError, TypeError) as error:
        alternatives = format_list(_get_built_in_metrics(data.class_count))
        raise InputError(f"metric: '{name}' does not suit this label: {error} Try {alternatives}.") from None
    return name


def _get_built_in_metrics(class_count: int) -> tuple[str, ...]:
    return scores.CLASSIFICATION_METRICS if class_count else scores.REGRESSION_METRICS
