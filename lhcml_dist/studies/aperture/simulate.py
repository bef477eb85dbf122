"""Simulated tracking studies: apertures with injected outliers, and curves that follow scaling law 2."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.formats.tfs import write_tfs
from lhcml_dist.learn.aperture.scaling_laws import evaluate_model_2
from lhcml_dist.studies.aperture.settings import ApertureSimulation

_SEEDS, _ANGLES = np.arange(1, 61), 7.5 * np.arange(1, 12)


def simulate(settings: ApertureSimulation, output_directory: Path) -> dict[str, Any]:
    rng, studies_directory = np.random.default_rng(settings.seed), output_directory / "studies"
    truth_tables = []
    for number in range(1, settings.studies + 1):
        name = f"study_{number}/da.tfs"
        table, is_outlier = _simulate_study(rng, settings.outliers)
        write_tfs(studies_directory / name, table, {})
        truth_tables.append(table.loc[is_outlier, ["seed", "angle"]].assign(study=name))
    pd.concat(truth_tables).to_csv(output_directory / "truth.csv", index=False)
    (studies_directory / "long").mkdir()
    for seed in range(1, settings.curves + 1):
        np.savetxt(studies_directory / f"long/DA.seed{seed}.out", _simulate_curve(rng, seed), "%.8g")
    return {"files": "studies", "truth": "truth.csv", "fit_turns": 100_000, "predict_turns": 1_000_000}


def inject_outliers(rng: np.random.Generator, da: np.ndarray, probability: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of `da`, indexed by seed and angle, with outliers; and the mask of those."""
    is_outlier = rng.random(da.shape) < probability
    z_scores = rng.uniform(5, 9, da.shape) * rng.choice([-1, 1], da.shape)
    return np.where(is_outlier, (da.mean(0) + z_scores * da.std(0)).clip(1), da), is_outlier


def _simulate_study(rng: np.random.Generator, outlier_probability: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table of a da.tfs, and the mask of its outliers."""
    mean = rng.uniform(10, 15) + rng.uniform(0, 3) * np.cos(np.radians(4 * _ANGLES))
    da = mean + rng.uniform(0.2, 0.8, len(_ANGLES)) * rng.normal(size=(len(_SEEDS), len(_ANGLES)))
    da, is_outlier = map(np.ravel, inject_outliers(rng, da, outlier_probability))
    seeds, angles = map(np.ravel, np.meshgrid(_SEEDS, _ANGLES, indexing="ij"))
    return pd.DataFrame(
        {"seed": seeds, "angle": angles, "alost1": da, "alost2": np.floor(da * 14.5) / 14.5}
    ), is_outlier


def _simulate_curve(rng: np.random.Generator, seed: int) -> np.ndarray:
    """Return the rows of a 17-column DA.out."""
    turns = np.append(np.unique(np.round(10 ** rng.uniform(2, 6, 120), -1)), 999_990)
    noise_factor = 1 + rng.normal(0, 0.01) + rng.normal(0, 0.003, len(turns))
    da = np.minimum.accumulate(evaluate_model_2(turns, 34, 0.3) * noise_factor)
    return np.column_stack(np.broadcast_arrays(seed, 62.31, 60.32, 1e6, *[da] * 4, *[0.03] * 7, turns, turns))
