"""The GPU code compared with the same machine's CPU, on simulated input: `python -m benchmarks.gpu [NAME...]`.

It runs from a checkout on Python 3.12, with torch, numba and scikit-learn. ObsBox features also need PyWavelets, and
the comparison with Falkon needs Falkon.
"""

import importlib.util
import sys

import numpy as np
import torch

from benchmarks.tools import report_measurement, time_call
from lhcml_dist.learn.calorimeter.autoencoder import Autoencoder, NetworkShape, Trainer
from lhcml_dist.learn.kernel.falkon_model import FalkonModel
from lhcml_dist.learn.oscillations.dtw import dtw_matrix
from lhcml_dist.learn.oscillations.envelope import compute_envelopes
from lhcml_dist.learn.oscillations.signal_features import compute_features
from lhcml_dist.learn.tabular.network import Network, fit_stacked
from lhcml_dist.studies.nplm import events
from lhcml_dist.studies.nplm.design import TOYS_PER_UNIT, ModelConfig, split_reference
from lhcml_dist.studies.nplm.reference_model import ReferenceModel


def time_warm_call(function, *args, **kwargs):
    """Seconds and result of the second call. Every timed function returns host arrays, and so waits for the GPU."""
    function(*args, **kwargs)
    return time_call(function, *args, **kwargs)


def build_reference_model(config, reference, batch_size, device, fit_rows=None):
    split = split_reference(len(reference), batch_size, fit_rows)
    return ReferenceModel(config, split, reference[: split.total_rows], device=device, cache_bytes=1_500_000_000)


def time_toys(model, batch_size, unit_count):
    """Seconds for a toy, in units of the size that a run uses."""
    toy_count = TOYS_PER_UNIT["cuda"]
    model.fit_toys(batch_size, 0, toy_count)
    seconds = sum(
        time_call(model.fit_toys, batch_size, (1 + unit) * toy_count, toy_count)[0] for unit in range(unit_count)
    )
    return seconds / (unit_count * toy_count)


def measure_default_toys():
    """Null toys with default settings (five widths), drift tubes."""
    rng = np.random.default_rng(1)
    for batch_size, max_minutes in ((500, 10), (100, None), (5000, None)):
        reference = events.draw_drift_tubes(rng, 1100 * batch_size)
        gpu_model, cpu_model = (
            build_reference_model(ModelConfig(), reference, batch_size, device) for device in ("cuda", "cpu")
        )
        seconds = time_toys(gpu_model, batch_size, 20 if max_minutes else 1)
        report_measurement(
            f"batches of {batch_size}: minutes for 1e7 toys, scaled", seconds * 1e7 / 60, maximum=max_minutes
        )
        if batch_size > 500:
            continue
        cpu_seconds, expected = time_warm_call(cpu_model.fit_toys, batch_size, 0, 100)
        report_measurement("  times one core", cpu_seconds / 100 / seconds)
        error = np.abs(gpu_model.fit_toys(batch_size, 0, 100)["t"] / expected["t"] - 1).max()
        report_measurement("  largest relative difference of t from the CPU's", error, maximum=1e-4)


def measure_toys_beside_falkon():
    """5D, 2000 reference events, batches of 500, M=2000, sigma=4.5, lambda=1e-7; both on the GPU."""
    reference = events.draw_drift_tubes(np.random.default_rng(1), 34_000)[:, :5]
    reference = (reference - reference.mean(0)) / reference.std(0)
    config = ModelConfig(sigmas=(4.5,), centre_count=2000, penalty=1e-7, standardise=False)
    seconds = time_toys(build_reference_model(config, reference, 500, "cuda", 2000), 500, 10)
    report_measurement("microseconds for a toy", seconds * 1e6)
    if importlib.util.find_spec("falkon") is None:
        print("  skipped the comparison: Falkon is not installed")
        return
    rows = torch.tensor(reference, device="cuda")
    model = FalkonModel(rows[:2000], 4.5, rows[:2000], 2000)
    peer_seconds = np.median([time_call(model.fit, rows[-500:], 1e-7 * 2500)[0] for _ in range(7)])
    report_measurement("ratio", peer_seconds / seconds, minimum=1000, note=f"(Falkon: {peer_seconds:.3f} s)")


def measure_dtw():
    """All pairs of 12,000 series of 256 points."""
    series = np.random.default_rng(2).normal(size=(12_000, 256)).cumsum(1)
    for radius in (25, None):
        cpu_seconds, expected = time_warm_call(dtw_matrix, series[:400], radius)
        dtw_matrix(series[:400], radius, device="cuda")
        seconds, actual = time_call(dtw_matrix, series, radius, device="cuda")
        report_measurement(
            f"radius {radius}: seconds", seconds, maximum=10, note=f"(one core, scaled: {cpu_seconds * 30**2:.0f} s)"
        )
        report_measurement(
            "  largest relative difference", np.abs(actual[:400, :400] - expected).max() / expected.max(), maximum=1e-5
        )


def measure_autoencoder():
    """The calorimeter's default network on 32 channels: 150 training steps of 32 windows; scoring 2e6 events."""
    values = np.random.default_rng(3).normal(size=(2_000_000, 32)).astype(np.float32)
    shape, training, scoring = NetworkShape(32, 16, 32, 4), {}, {}
    for device in ("cpu", "cuda"):
        trainer = Trainer(shape, 0, device, values[:60_000], np.arange(50_000), np.arange(50_000, 54_000))
        training[device] = time_warm_call(trainer.train_epoch, None, 1, 150, 32, 0.01)
        scoring[device] = time_warm_call(
            Autoencoder.from_seed(shape, 0, device).reconstruct_values, values, np.array([0])
        )
    for name, results in (("training", training), ("scoring", scoring)):
        cpu_seconds, seconds = results["cpu"][0], results["cuda"][0]
        report_measurement(f"{name}, times one core", cpu_seconds / seconds, minimum=10, note=f"({seconds:.3f} s)")
    report_measurement(
        "largest difference of the reconstructions", np.abs(scoring["cpu"][1] - scoring["cuda"][1]).max(), maximum=1e-4
    )


def measure_networks():
    """The model nn on 30 x 10 folds of 8700 rows and 20 features. The CPU's time is scaled from 10 folds."""
    rng = np.random.default_rng(4)
    features = rng.normal(size=(8700, 20))
    labels = (features[:, 0] * features[:, 1] > 0).astype(int)
    folds = [rng.permutation(8700)[:7830] for _ in range(300)]

    def fit_folds(device, fold_count):
        networks = [Network(random_state=index, device=device) for index in range(fold_count)]
        fit_stacked(
            networks, [features[rows] for rows in folds[:fold_count]], [labels[rows] for rows in folds[:fold_count]]
        )

    fit_folds("cuda", 1)
    cpu_seconds, seconds = 30 * time_call(fit_folds, "cpu", 10)[0], time_call(fit_folds, "cuda", 300)[0]
    report_measurement(
        "times 16 cores, counted as 16 times one", cpu_seconds / 16 / seconds, minimum=10, note=f"({seconds:.1f} s)"
    )


def measure_obsbox_features():
    """One buffer of 65,536 turns by 3564 slots in memory. The envelope is always computed on the CPU."""
    if importlib.util.find_spec("pywt") is None:
        print("  skipped: PyWavelets is not installed")
        return
    positions = np.random.default_rng(5).integers(-40, 40, (65_536, 3564), np.int16)
    seconds, envelope = time_warm_call(compute_envelopes, [(0, 0, positions)], *positions.shape, 16)
    report_measurement("envelope, ms", 1000 * seconds)
    for device in ("cpu", "cuda"):
        report_measurement(
            f"features on {device}, ms", 1000 * time_warm_call(compute_features, envelope, 16, device)[0]
        )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Python {sys.version.split()[0]}")
    for name, function in list(globals().items()):
        if name.startswith("measure_") and (not sys.argv[1:] or any(text in name for text in sys.argv[1:])):
            print(f"\n{name.removeprefix('measure_')}: {function.__doc__}", flush=True)
            function()
