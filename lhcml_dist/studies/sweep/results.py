"""The tables of a sweep."""

import json
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.model_selection.space import Space

_MAX_RANKED_TRIAL_COUNT = 2000


def build_trial_table(trials: pd.DataFrame, space: Space) -> pd.DataFrame:
    """Return the table `trials`. A parameter's column is text unless its values are all numbers or all booleans."""
    table = trials.drop(columns=["params", "details"])
    for name, dimension in space.items():
        values = [params[name] for params in trials["params"]]
        is_numeric = all(isinstance(choice, int | float | np.number) for choice in dimension.choices or [])
        mixes_booleans = len({isinstance(value, bool) for value in values}) > 1
        table[f"param_{name}"] = values if is_numeric and not mixes_booleans else list(map(str, values))
    return table


def compute_parameter_importance(trial_table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the table `importance`: the feature importances of a forest that predicts the rank of a trial's score."""
    from sklearn.ensemble import ExtraTreesRegressor

    scored = trial_table.dropna(subset="score").head(_MAX_RANKED_TRIAL_COUNT)
    x = scored[[f"param_{name}" for name in names]].rank(method="dense")
    forest = ExtraTreesRegressor(40, min_samples_leaf=3, random_state=0).fit(x.to_numpy(), scored["score"].rank())
    table = pd.DataFrame({"parameter": names, "importance": forest.feature_importances_})
    return table.sort_values("importance", ascending=False, ignore_index=True)


def convert_to_json(value: Any) -> Any:
    """Replace NumPy scalars with Python's, and other objects that JSON lacks with their `repr`."""
    text = json.dumps(value, default=lambda item: item.item() if isinstance(item, np.generic) else repr(item))
    return json.loads(text)
