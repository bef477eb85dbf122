"""Speed of the calorimeter monitor against a baseline: a plain PyTorch loop over sliding windows, same network."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import parquet
from torch.utils.data import DataLoader, Dataset

import lhcml_dist
from benchmarks.tools import measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.learn.calorimeter.autoencoder import Autoencoder, NetworkShape

SHAPE = NetworkShape(16, 16, 32, 4)
STEPS_PER_EVALUATION = 200


class SlidingWindows(Dataset):
    def __init__(self, values):
        self.values = torch.tensor(values)

    def __len__(self):
        return len(self.values) - SHAPE.window + 1

    def __getitem__(self, index):
        return self.values[index : index + SHAPE.window]


def _generate_table(seed, event_count):
    """Return 16 noisy mixtures of two sine waves."""
    waves = np.sin(np.arange(event_count)[:, None] / np.array([7.0, 23.0]) + seed)
    values = waves @ np.random.default_rng(0).normal(size=(2, 16))
    values += np.random.default_rng(seed).normal(0, 0.5, (event_count, 16))
    return pd.DataFrame(((values - values.mean(0)) / values.std(0)).astype(np.float32)).add_prefix("c")


@torch.no_grad()
def _compute_test_loss(network, values):
    windows = torch.tensor(values).view(-1, SHAPE.window, SHAPE.channel_count)
    return float((network(windows) - windows).square().mean())


def _train_baseline(train, test, learning_rate, target_loss, timeout):
    """Train until `target_loss` or `timeout`. Return the seconds spent, excluding evaluation, and the best loss."""
    network = Autoencoder.from_seed(SHAPE, 0)
    optimiser = torch.optim.Adam(network.parameters(), learning_rate)
    seconds, step_count, best_loss, start_time = 0.0, 0, np.inf, time.perf_counter()
    while True:
        for windows in DataLoader(SlidingWindows(train), 64, shuffle=True):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(windows), windows).backward()
            optimiser.step()
            step_count += 1
            if step_count % STEPS_PER_EVALUATION == 0:
                seconds += time.perf_counter() - start_time
                best_loss = min(best_loss, _compute_test_loss(network, test))
                if best_loss <= target_loss or seconds >= timeout:
                    return seconds, best_loss
                start_time = time.perf_counter()


def bench_training():
    """One core. The baseline uses batches of 64, and stops when it reaches the monitor's final loss."""
    pin_to_one_core()
    lhcml_dist.run("lar", "warmup", train=_generate_table(9, 500), epochs=1, report=False)
    for event_count in (5_000, 200_000):
        train, test = _generate_table(1, event_count), _generate_table(2, 16_000).to_numpy()
        output_directory = str(event_count)
        seconds, _ = time_call(lhcml_dist.run, "lar", output_directory, train=train, workers=0, report=False)
        weights = lhcml_dist.load_monitor(output_directory).model.weights
        loss = _compute_test_loss(Autoencoder.from_seed(SHAPE, 0).load_weights(weights), test)
        for learning_rate, min_speedup in ((1e-3, 3), (1e-2, None)):
            baseline_seconds, baseline_loss = _train_baseline(train.to_numpy(), test, learning_rate, loss, 6 * seconds)
            report_measurement(
                f"{event_count} events, baseline learning rate {learning_rate:g}: speedup",
                baseline_seconds / seconds,
                minimum=min_speedup,
                note=f"{seconds:.1f} s to {loss:.4f}; the baseline reached {baseline_loss:.4f}",
            )


def bench_scoring():
    """One core. The baseline scores in-memory events in batches of 512. The monitor reads a file and writes tables."""
    pin_to_one_core()
    lhcml_dist.run("lar", "model", train=_generate_table(1, 20_000), epochs=2, report=False)
    network, values = Autoencoder.from_seed(SHAPE, 0), _generate_table(2, 100_000).to_numpy()
    start_time = time.perf_counter()
    with torch.no_grad():
        batches = DataLoader(SlidingWindows(values), 512)
        torch.cat([(network(windows) - windows)[:, -1].square().mean(1) for windows in batches])
    baseline_seconds_per_event = (time.perf_counter() - start_time) / len(values)
    for event_count in (100_000, 1_000_000):
        path = f"{event_count}.parquet"
        _generate_table(2, event_count).to_parquet(path)
        seconds, _ = time_call(
            lhcml_dist.run, "lar", str(event_count), model="model", data=path, workers=0, report=False
        )
        speedup = baseline_seconds_per_event * event_count / seconds
        report_measurement(f"{event_count} events: speedup", speedup, minimum=3, note=f"{seconds:.2f} s")


def bench_memory():
    """1e7 events of 16 channels in one file, from the command line, with the report."""
    lhcml_dist.run("lar", "model", train=_generate_table(1, 20_000), epochs=2, report=False)
    chunk = _generate_table(2, 10**6)
    schema = pa.Table.from_pandas(chunk.assign(time=0)).schema
    with parquet.ParquetWriter("large.parquet", schema, use_dictionary=False) as writer:
        for offset in range(0, 10**7, len(chunk)):
            times = 17 * 10**17 + (offset + np.arange(len(chunk))) * 10**7
            writer.write_table(pa.Table.from_pandas(chunk.assign(time=times)))
    seconds, peak_gb = measure_command(
        "run", "lar", "model=model", "data=large.parquet", "--out", "out", "--workers", 0
    )
    report_measurement("GB", peak_gb, maximum=2, note=f"{seconds:.0f} s")
    assert lhcml_dist.load(Path("out")).summary["events"] == 10**7
