"""Signals, trigger files and runs for the ObsBox tests."""

from pathlib import Path

import h5py
import numpy as np

import lhcml_dist

TURN_COUNT = 16384
TIME = np.arange(TURN_COUNT) / TURN_COUNT
OSCILLATION = np.sin(2 * np.pi * 0.31 * np.arange(TURN_COUNT))


def write_positions(path, positions, dataset_name="B1/horizontal"):
    """Write a trigger file from `positions` with shape (bunch, turn)."""
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file[dataset_name] = np.ascontiguousarray(np.transpose(positions)).round().astype(np.int32)


def run_obsbox(files, out="out", **settings):
    return lhcml_dist.run("obsbox", out, files=files, **{"report": False, "workers": 0, **settings})
