"""The ObsBox study's speed, on simulated files in the page cache. Long runs read hard links to a few distinct files."""

import itertools
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import lhcml_dist
from benchmarks.tools import measure_command, pin_to_one_core, report_measurement, time_call
from lhcml_dist.studies.obsbox import signals
from lhcml_dist.studies.obsbox.simulate import write_trigger
from tests.support.reference_implementations import compute_pandas_envelopes, compute_tsfresh_features

_DIRECTORY_NUMBERS = itertools.count()


def create_trigger(path, bunch_count, compress, turn_count=65536, seed=0):
    rng = np.random.default_rng(seed)
    positions = signals.generate_quiet_positions(rng, bunch_count, turn_count)
    if seed % 4 == 1:
        signals.add_event(rng, positions, signals.EVENT_KINDS[seed % 5], "H")
    write_trigger(Path(path), "B1/horizontal", signals.generate_filling_scheme(rng, bunch_count), positions, compress)
    return path


def create_hard_links(paths, link_count):
    """Return a new directory with `link_count` links that cycle through `paths`."""
    directory = Path(f"in{next(_DIRECTORY_NUMBERS)}")
    directory.mkdir()
    for index in range(link_count):
        os.link(paths[index % len(paths)], directory / f"{index}.h5")
    return directory


def read_positions(path):
    with h5py.File(path) as file:
        return file["B1/horizontal"][:]


def time_inline_run(files, **settings):
    settings = {"until": "features", "workers": 0, "report": False, **settings}
    return time_call(lhcml_dist.run, "obsbox", f"out{next(_DIRECTORY_NUMBERS)}", files=files, **settings)[0]


def run_command(files, worker_count):
    """Return the seconds and the peak GB of a whole run from the command line."""
    out = f"out{next(_DIRECTORY_NUMBERS)}"
    return measure_command("run", "obsbox", f"files={files}", "--workers", worker_count, "--out", out)


def compute_with_tsfresh(path, window):
    return compute_tsfresh_features(compute_pandas_envelopes(read_positions(path), window))


def compute_with_blocked_numpy(path, window):
    """Compute the envelope and the expensive features in cache-sized blocks, and write nothing."""
    with h5py.File(path) as file:
        dataset, window_sums = file["B1/horizontal"], []
        filled_slots = np.flatnonzero(dataset[0])
        for turn in range(1, len(dataset), 8 * window):
            steps = np.abs(np.diff(dataset[turn - 1 : turn + 8 * window].astype(np.float32), axis=0))
            if len(steps) < 8 * window:
                window_sums.append(np.add.reduceat(steps, range(0, len(steps), window)))
            else:
                window_sums.append(steps.reshape(8, window, -1).sum(1))
    envelopes = np.vstack(window_sums)[: 65536 // window]
    powers, features = np.vander(np.arange(len(envelopes) // 2 + 1.0), 5), []
    for slots in np.array_split(filled_slots, len(filled_slots) // 64):
        x = np.ascontiguousarray(envelopes[:, slots].T) / window
        complexity, moments = np.linalg.norm(np.diff(x), axis=1), np.abs(np.fft.rfft(x)) @ powers
        features.append((x.max(1), x.mean(1), x.min(1), x.std(1), complexity, moments))
    return features


def bench_uncompressed():
    """One full buffer of 2556 bunches, from file to Zarr; one core."""
    pin_to_one_core()
    path = create_trigger("full.h5", 2556, compress=False)
    compute_tsfresh_features(pd.DataFrame(np.ones((50, 1))))
    for window in (16, 10):
        seconds = np.median([time_inline_run(path, window=window) for _ in range(6)][1:])
        baseline = min(time_call(compute_with_tsfresh, path, window)[0] for _ in range(2))
        target, note = 40 if window == 16 else None, f"({seconds:.3f} s against {baseline:.1f} s)"
        report_measurement(f"window={window}: ratio to h5py + pandas + tsfresh", baseline / seconds, target, note=note)
        per_file = min(time_inline_run(create_hard_links([path], 24), window=window) for _ in range(2)) / 24
        report_measurement(
            f"window={window}: the same for each of 24 files", baseline / per_file, note=f"({per_file:.3f} s)"
        )
        report_measurement(
            f"window={window}: ratio to blocked NumPy", time_call(compute_with_blocked_numpy, path, window)[0] / seconds
        )
    seconds, _ = measure_command("run", "obsbox", f"files={path}", "until=features", "report=false")
    report_measurement("s from the command line, with start-up", seconds)


def bench_gzip():
    """A full gzip buffer from file to Zarr, against h5py only reading it; one core."""
    pin_to_one_core()
    for (chunks, shuffle), bunch_count in itertools.product([((128, 3564), True), (True, False)], [2556, 335]):
        positions = read_positions(create_trigger("plain.h5", bunch_count, compress=False))
        with h5py.File("gzip.h5", "w") as file:
            dataset = file.create_dataset(
                "B1/horizontal", data=positions, chunks=chunks, compression="gzip", shuffle=shuffle
            )
            label = f"{bunch_count} bunches, chunks {dataset.chunks}, shuffle {shuffle}: ratio"
        seconds = min(time_inline_run("gzip.h5") for _ in range(3))
        baseline = min(time_call(read_positions, "gzip.h5")[0] for _ in range(2))
        report_measurement(label, baseline / seconds, minimum=1, note=f"({seconds:.2f} s)")


def bench_dtw():
    """Random walks against dtaidistance's C code; one core."""
    from dtaidistance import dtw

    pin_to_one_core()
    lhcml_dist.dtw_matrix(np.ones((2, 2)))
    for series_count, point_count, radius in ((300, 512, 51), (1500, 64, 6), (40, 2000, 200)):
        series = np.random.default_rng(series_count).normal(size=(series_count, point_count)).cumsum(1)
        seconds, actual = time_call(lhcml_dist.dtw_matrix, series, radius=radius)
        baseline, expected = time_call(dtw.distance_matrix_fast, series, window=radius + 1, parallel=False)
        error = np.max(np.abs(actual - expected) / (expected + np.eye(series_count)))
        label = f"{series_count} x {point_count}, radius {radius}: ratio"
        report_measurement(label, baseline / seconds, minimum=20, note=f"(relative error {error:.0e})")


def bench_hundred_gigabytes():
    """240 full gzip buffers of 335 bunches, the real mean, through every stage from the command line."""
    paths = [create_trigger(f"{seed}.h5", 335, compress=True, seed=seed) for seed in range(4)]
    directory = create_hard_links(paths, 240)
    (serial, _), (parallel, peak_gb) = run_command(directory, 1), run_command(directory, 2)
    report_measurement("GB decoded", 240 * 65536 * 3564 * 2 / 1e9, minimum=100)
    report_measurement("speed-up with two workers", serial / parallel, note=f"({serial:.0f} s and {parallel:.0f} s)")
    directory = create_hard_links(paths, 960)
    (serial, _), (parallel, _) = run_command(directory, 1), run_command(directory, 2)
    report_measurement(
        "the same on 960 files", serial / parallel, minimum=1.8, note=f"({serial:.0f} s and {parallel:.0f} s)"
    )
    hours_per_file, file_bytes = parallel / 960 / 3600, np.mean([Path(path).stat().st_size for path in paths])
    report_measurement("hours for 36,196 such triggers on two cores", 36196 * hours_per_file)
    note = f"({file_bytes / 1e6:.0f} MB each)"
    report_measurement("hours for 4 TB of such files on two cores", 4e12 / file_bytes * hours_per_file, note=note)
    directory = create_hard_links([create_trigger("full.h5", 3443, compress=False)], 96)
    report_measurement("GB in the largest process", max(peak_gb, run_command(directory, 2)[1]), maximum=1)


def bench_many_files():
    """Buffers of 4096 turns and 50 bunches."""
    from lhcml_dist.engines.resources import detect_resources
    from lhcml_dist.runtime.jobs import load_job
    from lhcml_dist.studies.obsbox.extraction import group_sources
    from lhcml_dist.studies.obsbox.settings import StoreProfile

    paths = [create_trigger(f"{seed}.h5", 50, compress=True, turn_count=4096, seed=4 * seed) for seed in range(4)]
    time_inline_run(paths)
    small, large = (time_inline_run(create_hard_links(paths, count), until="cluster") for count in (100, 1000))
    report_measurement(
        "time for 1000 files over that for 100, in one process", large / small, maximum=11, note=f"({large:.1f} s)"
    )
    job, profile = load_job("obsbox", {"files": create_hard_links(paths, 40_000)}), StoreProfile()

    def plan_groups():
        sources = job.study.plan(job.settings, detect_resources()).inputs["files"]
        return group_sources(sources, profile.segment_files, profile.segment_gb * 1e9)

    report_measurement("s to find, fingerprint and group 40,000 files", time_call(plan_groups)[0], maximum=10)


def bench_ten_million_series():
    """Detection, clustering and report on a store of 1e7 series with 12,000 anomalies, from the command line."""
    from lhcml_dist.learn.oscillations.signal_features import compute_buffer_features
    from lhcml_dist.store.segments import SegmentStore, StorageLayout
    from lhcml_dist.studies.obsbox.extraction import BufferFeatures, write_segment

    rng, store, buffers = np.random.default_rng(0), SegmentStore(Path("features.zarr")), []
    for index in range(30):
        positions = signals.generate_quiet_positions(rng, 335, 16384)
        if index < 2:
            for kind in signals.EVENT_KINDS[index::2]:
                signals.add_event(rng, positions, kind, "H")
        arrays = compute_buffer_features([(0, 0, positions.T)], positions.T.shape, 16)
        buffers.append(BufferFeatures(1, "H", 16384, *arrays))
    store.initialize()
    manifest_index = []
    for number in range(1000):
        segment_buffers = buffers if number % 2 == 0 else buffers[2:] + buffers[2:4]
        fingerprints = [{"path": f"/{number}/{index}.h5", "size": 1, "modified_ns": 1} for index in range(30)]
        files = [(fingerprint, [buffer]) for fingerprint, buffer in zip(fingerprints, segment_buffers, strict=True)]
        segment = write_segment(store, files, 16, StorageLayout())
        manifest_index += [[fingerprint["path"], segment, index] for index, fingerprint in enumerate(fingerprints)]
    store.publish_manifest({"window": 16, "index": manifest_index})
    # With method=paper, scikit-learn fits and scores. The saved detector is evaluated from its arrays instead.
    for out, setting in [("excursion", "method=excursion"), ("paper", "method=paper"), ("saved", "detector=paper")]:
        seconds, peak_gb = measure_command("run", "obsbox", "files=features.zarr", setting, "--out", out)
        report_measurement(
            f"s, {setting}", seconds, note=f"({peak_gb:.1f} GB; {lhcml_dist.load(out).summary['verdict']})"
        )
