"""The published method: regressors from readings to errors, cross-validated on generated rings."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.optics.readings import Readings
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.optics.results import ERROR_SAMPLE_COUNT, ErrorEstimate
from lhcml_dist.studies.optics.samples import Samples

_RELATIVE_COSTS = {"ridge": 1.0, "forest": 10.0, "network": 20.0}
_RIDGE_ALPHA = 1e-3


def estimate_by_regression(
    work: Work,
    samples: Samples,
    readings: Readings,
    measured: np.ndarray,
    regressor_names: Sequence[str],
    fold_count: int,
    seed: int,
    task_memory: int,
) -> ErrorEstimate:
    """Select the regressor with the highest mean R2, and average its folds' predictions for `measured`."""
    features = readings.extract_values(samples.optics)
    features = (features + readings.sample_noise(np.random.default_rng(seed), len(features))).astype(np.float32)
    setup, resources = _load_training_data.create_setup(features, samples.errors), TaskResources(memory=task_memory)
    units = {
        (name, fold): _fit_fold.create_unit(
            name, fold, fold_count, seed, measured, setup=setup, cost=_RELATIVE_COSTS[name], resources=resources
        )
        for name in regressor_names
        for fold in range(fold_count)
    }
    results = work.compute("Regressors", list(units.values()))
    fits = {name_and_fold: results[unit.key] for name_and_fold, unit in units.items()}
    scores = pd.DataFrame(
        [(name, fold, float(fit["r2"]), float(fit["mae"])) for (name, fold), fit in fits.items()],
        columns=["model", "fold", "r2", "mae"],
    )
    mean_r2 = scores.groupby("model")["r2"].mean()
    best_name = str(mean_r2.idxmax())
    best_fits = [fits[best_name, fold] for fold in range(fold_count)]
    errors, mse = (np.mean([fit[name] for fit in best_fits], 0) for name in ("errors", "mse"))
    return ErrorEstimate(
        magnet_columns={"dk1l": errors, "sigma": np.sqrt(mse)},
        error_samples=best_fits[0]["error_samples"],
        reading_columns={"doubted": False},
        tables={"scores": scores},
        summary={"regressor": best_name, "r2": float(mean_r2.max())},
    )


@task("optics.training_data", version=1)
def _load_training_data(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As a setup, this sends the arrays to each worker once instead of with every fold."""
    return features, targets


@task("optics.fold", version=1, libraries=["sklearn"])
def _fit_fold(
    data: tuple[np.ndarray, np.ndarray], name: str, fold: int, fold_count: int, seed: int, measured: np.ndarray
) -> Arrays:
    from sklearn.exceptions import ConvergenceWarning

    features, targets = data
    is_test, dtype = np.arange(len(features)) % fold_count == fold, np.float64 if name == "ridge" else np.float32
    scale = targets[~is_test].std(0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = _create_regressor(name, seed % 2**32).fit(features[~is_test].astype(dtype), targets[~is_test] / scale)
    residuals = targets[is_test] - model.predict(features[is_test].astype(dtype)).reshape(is_test.sum(), -1) * scale
    mse = (residuals**2).mean(0)
    return {
        "r2": np.mean(1 - mse / targets[is_test].var(0)),
        "mae": np.abs(residuals).mean(),
        "mse": mse,
        "error_samples": residuals[:ERROR_SAMPLE_COUNT],
        "errors": model.predict(measured[None].astype(dtype)).ravel() * scale,
    }


def _create_regressor(name: str, seed: int) -> Any:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if name == "ridge":
        return Ridge(_RIDGE_ALPHA)
    if name == "forest":
        return RandomForestRegressor(
            20, max_features="sqrt", max_depth=10, min_samples_leaf=10, max_samples=0.5, random_state=seed
        )
    return make_pipeline(
        StandardScaler(), MLPRegressor(hidden_layer_sizes=(256,), alpha=10.0, max_iter=25, random_state=seed)
    )
