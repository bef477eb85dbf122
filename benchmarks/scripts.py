"""For each study, the seconds that a baseline script on standard libraries would take for the same simulated job.

Long scripts are timed on a subset and extrapolated. Work that joblib would parallelize is divided by the core count.
Each `time_STUDY` function takes the simulation's directory, and the summary and tables of our run.
"""

import importlib.util
import os
import shutil

import h5py
import numpy as np
import pandas as pd

from benchmarks.tools import time_call
from tests.support.reference_implementations import (
    compute_pandas_envelopes,
    compute_tsfresh_features,
    create_scikit_learn_models,
)

CORE_COUNT = len(os.sched_getaffinity(0))


def time_nplm(directory, summary, tables):
    """Falkon, with a fit for each toy and width."""
    from benchmarks.nplm_speed import draw_standardised_drift_tubes, time_falkon_toy

    if not importlib.util.find_spec("falkon"):
        return np.nan
    batch_size = tables["tests"]["size"][0]
    events = draw_standardised_drift_tubes(np.random.default_rng(0), 33 * batch_size)
    time_falkon_toy(events[:200], events[:50], events[:20], 3.0, 1e-3)  # warm-up
    toy_seconds = time_falkon_toy(events[batch_size:], events[:batch_size], events[:400], 3.0, 0.05 / len(events))
    return len(tables["null"]) * toy_seconds


def time_obsbox(directory, summary, tables):
    """h5py, pandas and tsfresh, for the features alone."""

    def extract_features(path):
        with h5py.File(path) as file:
            return compute_tsfresh_features(compute_pandas_envelopes(file["B1/horizontal"][:], 16))

    file_count = len(list(directory.rglob("*.h5")))
    sample_paths = [directory / "triggers" / name for name in pd.read_csv(directory / "truth.csv")["file"].unique()[:5]]
    extract_features(sample_paths[0])  # warm-up
    return time_call(list, map(extract_features, sample_paths))[0] * file_count / 5 / CORE_COUNT


def _time_fold(x, y):
    return sum(
        time_call(model.fit, x[len(x) // 10 :], y[len(x) // 10 :])[0] + time_call(model.predict, x[: len(x) // 10])[0]
        for model in create_scikit_learn_models().values()
    )


def _read_features_and_labels(directory):
    table = pd.read_csv(directory / "table.csv").dropna()
    return pd.get_dummies(table.drop(columns="label")).to_numpy(float), pd.factorize(table["label"])[0]


def time_cv(directory, summary, tables):
    """scikit-learn's six models, without their ensemble."""
    return (
        _time_fold(*_read_features_and_labels(directory))
        * len(tables["scores"].groupby(["repeat", "fold"]))
        / CORE_COUNT
    )


def time_sweep(directory, summary, tables):
    """LightGBM with the same trials, in five folds each."""
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import cross_val_score

    x, y = (array[len(array) // 5 :] for array in _read_features_and_labels(directory))
    trials = (
        tables["trials"]
        .filter(like="param_")
        .rename(columns=lambda name: name.removeprefix("param_"))
        .to_dict("records")
    )
    models = [LGBMClassifier(n_jobs=1, verbose=-1, **parameters) for parameters in trials]
    return sum(time_call(cross_val_score, model, x, y)[0] for model in models) / CORE_COUNT


def time_collimator(directory, summary, tables):
    """scikit-learn's six models on our features: 3 x 10 folds, and 6 trials of 5. Nothing else."""
    spikes = tables["spikes"].dropna(subset="label").sample(frac=0.75, random_state=0)
    x = np.arcsinh(spikes[summary["features"]].fillna(0).to_numpy())
    return _time_fold(x, spikes["label"].to_numpy()) * (30 + 30) / CORE_COUNT


def time_vacuum(directory, summary, tables):
    """The paper's method: pandas, PCA, and 20 networks in 4 folds."""
    from sklearn.decomposition import PCA
    from sklearn.neural_network import MLPClassifier

    def read_traces():
        for file in sorted((directory / "fills").iterdir()):
            table = pd.read_csv(file, index_col=0).filter(like=".PR")
            grid = np.linspace(table.index.min(), table.index.max(), 3000)
            yield from (np.interp(grid, trace.dropna().index, trace.dropna()) * 1e9 for _, trace in table.items())

    reading_seconds, x = time_call(lambda: np.array(list(read_traces())))
    rows, y = slice(len(x) // 4, None), pd.read_csv(directory / "truth.csv")["label"]
    network = MLPClassifier(hidden_layer_sizes=(136, 136))
    fit_seconds = time_call(lambda: network.fit(PCA(12).fit_transform(x[rows]), y[rows]))[0]
    return reading_seconds + fit_seconds * 80 / CORE_COUNT


def time_lar(directory, summary, tables):
    """pandas for the series, and a plain PyTorch loop over sliding windows: one epoch, and the scoring."""
    import torch

    from benchmarks.lar_speed import SHAPE, Autoencoder, DataLoader, SlidingWindows

    network = Autoencoder.from_seed(SHAPE, 0)
    windows = SlidingWindows(np.random.default_rng(0).normal(size=(10_000, 16)).astype("f4"))
    optimiser = torch.optim.Adam(network.parameters())

    def train_epoch():
        for batch in DataLoader(windows, 64, shuffle=True):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(batch), batch).backward()
            optimiser.step()

    @torch.no_grad()
    def score_windows():
        return [network(batch) for batch in DataLoader(windows, 512)]

    def read_series(path):
        groups = pd.read_parquet(path).groupby(["event", "partition"])
        return groups[["q_factor", "timing"]].agg(["mean", "std"]).unstack()

    scoring_seconds = time_call(score_windows)[0]
    files = [*directory.glob("good/*"), *directory.glob("runs/*")]
    reading_seconds = time_call(read_series, files[0])[0] * len(files) / CORE_COUNT
    # The simulator writes two training runs for each run to score.
    return reading_seconds + (2 * time_call(train_epoch)[0] + scoring_seconds) * summary["events"] / 10_000


def time_bpm(directory, summary, tables):
    """omc3's cleaning, harmonic analysis and Isolation Forest."""
    from benchmarks.optics_speed import run_omc3

    subset_directory = directory / "subset"
    subset_directory.mkdir()
    for name in ("kick_1.sdds", "kick_2.sdds"):
        shutil.copy(directory / "kicks" / name, subset_directory)
    run_omc3(subset_directory, directory / "warm")
    return time_call(run_omc3, subset_directory, directory / "omc3")[0] * summary["files"] / 2 / CORE_COUNT


def time_optics(directory, summary, tables):
    """MAD-X, with a twiss for each magnet: one linear response matrix."""
    import tfs
    from cpymad.madx import Madx

    madx, ring = Madx(stdout=False), tfs.read(directory / "twiss_elements.dat")[1:-1]
    for element in ring.itertuples():
        strengths = {"SBEND": f", angle={element.ANGLE}", "QUADRUPOLE": f", k1={element.K1L / (element.L or 1)}"}
        madx.input(f"{element.NAME}: {element.KEYWORD}, l={element.L}{strengths.get(element.KEYWORD, '')};")
    madx.input(f"ring: line=({','.join(ring['NAME'])}); beam; use, period=ring; twiss;")
    return time_call(madx.input, "twiss;")[0] * summary["magnets"] / CORE_COUNT


def time_aperture(directory, summary, tables):
    """tfs-pandas and a loop over DBSCAN. No curves are fitted."""
    import tfs

    from benchmarks.aperture_quality import run_dbscan_loop

    return time_call(run_dbscan_loop, map(tfs.read, directory.rglob("da.tfs")))[0]


def time_lifetime(directory, summary, tables):
    """scikit-learn's Gaussian process on up to 1100 rows, for five folds and three objectives."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rows = tables["lifetimes"].dropna(subset="lifetime").sample(frac=1, random_state=0)[:1100]
    x = rows[summary["knobs"]].apply(lambda column: (column - column.min()) / np.ptp(column))
    kernel = 1.0 * kernels.Matern([0.4] * x.shape[1], nu=2.5) + kernels.WhiteKernel(0.03)
    return 8 * time_call(GaussianProcessRegressor(kernel, normalize_y=True).fit, x, np.log(rows["lifetime"]))[0]
