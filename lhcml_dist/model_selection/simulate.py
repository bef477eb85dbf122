"""A simulated table: three informative features, a noisy copy of one, and a noise column."""

from pathlib import Path

import numpy as np
import pandas as pd


def simulate_table(row_count: int, class_count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table and its noiseless target. A `class_count` of 0 gives a regression label."""
    a, b, c, jitter, noise, error = np.random.default_rng(seed).normal(size=(6, row_count))
    noiseless = 1.5 * a + b * c + np.sin(2 * b)
    label = noiseless + 0.6 * error
    if class_count:
        label = np.searchsorted(np.quantile(label, np.arange(1, class_count) / class_count * 0.7), label)
    columns = {"a": a, "b": 10 * b, "c": np.exp(c / 2), "near_a": a + 0.5 * jitter, "noise": noise, "label": label}
    return pd.DataFrame(columns).round(5), noiseless


def write_table(directory: Path, row_count: int, class_count: int, seed: int) -> dict[str, object]:
    """Write table.csv and truth.csv, and return the job keys that read the table."""
    frame, noiseless = simulate_table(row_count, class_count, seed)
    frame.to_csv(directory / "table.csv", index=False)
    pd.DataFrame({"noiseless": noiseless}).to_csv(directory / "truth.csv", index=False)
    return {"data": "table.csv", "label": "label"}
