"""Statistical comparison of cross-validated models."""

from itertools import combinations

import numpy as np
import pandas as pd

from lhcml_dist.learn.kernel.p_values import adjust_holm
from lhcml_dist.learn.tabular.comparison import (
    compute_corrected_p_value,
    compute_corrected_standard_error,
    compute_tukey_p_values,
)
from lhcml_dist.learn.tabular.scores import get_metric_sign
from lhcml_dist.model_selection.validation import ValidationResult

_SIGNIFICANCE_LEVEL = 0.05


def compare_models(validation: ValidationResult, metric: str, use_tukey: bool) -> dict[str, pd.DataFrame]:
    """Rank the models by `metric`, and test each pair for a difference.

    Parameters
    ----------
    validation
        The result of `cross_validate`.
    metric
        A column of its scores.
    use_tukey
        Decide significance by Tukey's HSD instead of the corrected t-test with Holm's adjustment.

    Returns
    -------
    dict of DataFrame
        The tables `models`, best first, and `comparisons`.
    """
    table = validation.scores.pivot(index=["repeat", "fold"], columns="model", values=metric)
    table = table[(get_metric_sign(metric) * table.mean()).sort_values(ascending=False, kind="stable").index]
    scores, names, size_ratio = table.to_numpy(), table.columns.to_numpy(object), validation.test_to_train_ratio
    better, worse = np.array(list(combinations(range(len(names)), 2)), int).reshape(-1, 2).T
    differences = (scores[:, better] - scores[:, worse]).T
    pairs = pd.DataFrame({"better": names[better], "worse": names[worse], "difference": differences.mean(1)})
    pairs["p_corrected"] = adjust_holm(
        np.array([compute_corrected_p_value(difference, size_ratio) for difference in differences])
    )
    pairs["p_tukey"] = compute_tukey_p_values(scores, better, worse)
    pairs["significant"] = pairs["p_tukey" if use_tukey else "p_corrected"] < _SIGNIFICANCE_LEVEL
    worse_than_best = pairs.loc[(pairs["better"] == names[0]) & pairs["significant"], "worse"]
    models = pd.DataFrame({"model": names, "mean": scores.mean(0), "std": scores.std(0, ddof=1)})
    models["error"] = [compute_corrected_standard_error(model_scores, size_ratio) for model_scores in scores.T]
    models["level_with_best"] = ~models["model"].isin(worse_than_best)
    return {"models": models, "comparisons": pairs}


def describe_ranking(models: pd.DataFrame, metric: str) -> str:
    """Summarise the table `models` in a sentence."""
    best = models.iloc[0]
    estimate = f"{best['mean']:.4g} \u00b1 {best['error']:.2g}"
    if len(models) == 1:
        return f"{best['model']} has {metric}, {estimate}."
    opening = f"{best['model']} has the best {metric}, {estimate}"
    if tied_models := models.loc[models["level_with_best"], "model"].tolist()[1:]:
        return f"{opening}; {', '.join(tied_models)} cannot be told from it."
    return f"{opening}, clearly ahead of the rest."
