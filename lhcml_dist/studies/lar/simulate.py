"""Simulates topo-clusters. The effects are those that ATLAS describes; their magnitudes are assumptions."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.formats.good_runs import format_good_runs_xml
from lhcml_dist.studies.lar.layout import PARTITIONS
from lhcml_dist.studies.lar.settings import LarSimulation

_SLOW_FAULTS = ("timing shift", "raised Q", "no clusters")
_SECOND_NS = 10**9
_DEAD_TIME_NS, _BLOCK_NS, _DAY_NS = 8 * _SECOND_NS, 60 * _SECOND_NS, 86400 * _SECOND_NS
_FIRST_RUN, _FIRST_RUN_START_NS = 450_000, pd.Timestamp("2023-06-01", tz="UTC").value
_CLUSTER_FRACTIONS = np.array([0.3, 0.3, 0.2, 0.2])
_BURST_PROBABILITIES = (0.1, 0.1, 0.4, 0.4)
_NOMINAL_Q = np.array([300, 310, 450, 470])
_NOISY_Q, _MAX_Q = 4000, 65535


class _Clusters(NamedTuple):
    event: np.ndarray
    partition: np.ndarray
    q: np.ndarray
    timing: np.ndarray


def simulate(settings: LarSimulation, output_directory: Path) -> dict[str, Any]:
    """Write the cluster tables, truth.csv and grl.xml, and return the settings of a job that reads them."""
    rng, truth, grl = np.random.default_rng(settings.seed), [], {}
    for run_index in range(settings.good_runs + settings.runs):
        run, scored_index = _FIRST_RUN + run_index, run_index - settings.good_runs
        if scored_index < 0:
            subdirectory, burst_count, slow_fault = "good", 0, None
        else:
            subdirectory, burst_count, slow_fault = "runs", settings.bursts, _select_slow_fault(scored_index)
        table, faults = _simulate_run(rng, run_index, settings.blocks, settings.rate, burst_count, slow_fault)
        table.insert(0, "run", run)
        _write_table(table, output_directory / subdirectory / f"run_{run}.{settings.format}")
        truth += [(run, *fault) for fault in faults]
        grl[run] = frozenset(range(1, settings.blocks + 1))
    truth_table = pd.DataFrame(truth, columns=["run", "kind", "partition", "start_ns", "end_ns"])
    truth_table.to_csv(output_directory / "truth.csv", index=False)
    (output_directory / "grl.xml").write_text(format_good_runs_xml(grl, "simulated"))
    return {"train": "good", "data": "runs", "grl": "grl.xml", "bursts": "truth.csv"}


def _select_slow_fault(scored_index: int) -> str | None:
    """Every second run has a fault. The parity flips every six runs, so each fault occurs with both beam types."""
    has_fault = scored_index % 2 == scored_index // 6 % 2
    return _SLOW_FAULTS[scored_index // 2 % len(_SLOW_FAULTS)] if has_fault else None


def _simulate_run(
    rng: np.random.Generator, run_index: int, block_count: int, rate: float, burst_count: int, slow_fault: str | None
) -> tuple[pd.DataFrame, list[tuple[str, str, int, int]]]:
    """Return a cluster table, and the kind, partition, start and end of each fault. Odd runs are heavy-ion runs."""
    run_start, duration = _FIRST_RUN_START_NS + run_index * _DAY_NS, block_count * _BLOCK_NS
    live_ns = duration - _DEAD_TIME_NS
    dead_time_start = rng.integers(live_ns)

    def draw_times(count: int) -> np.ndarray:
        live_times = rng.integers(0, live_ns - _SECOND_NS // 100, count)
        return live_times + _DEAD_TIME_NS * (live_times > dead_time_start)

    collision_times = draw_times(rng.poisson(rate * live_ns / _SECOND_NS))
    bursts = [_draw_burst_times(rng, start) for start in draw_times(burst_count)]
    times = np.unique(np.concatenate([collision_times, *bursts]))
    clusters, faults = _draw_collision_clusters(rng, times, is_heavy_ion=run_index % 2 == 1), []
    if slow_fault:
        start = int(rng.integers(_BLOCK_NS // 2, duration - 2 * _BLOCK_NS))
        partition = int(rng.integers(len(PARTITIONS)))
        in_fault = (times >= start) & (times <= start + _BLOCK_NS)
        clusters = _apply_slow_fault(clusters, slow_fault, (clusters.partition == partition) & in_fault[clusters.event])
        faults.append((slow_fault, PARTITIONS[partition], run_start + start, run_start + start + _BLOCK_NS))
    cluster_groups = [clusters]
    for burst_times in bursts:
        partition = int(rng.choice(len(PARTITIONS), p=_BURST_PROBABILITIES))
        cluster_groups.append(_draw_noise_clusters(rng, np.searchsorted(times, burst_times), partition))
        faults.append(
            ("noise burst", PARTITIONS[partition], run_start + burst_times.min(), run_start + burst_times.max())
        )
    clusters = _Clusters(*map(np.concatenate, zip(*cluster_groups, strict=True)))
    columns = {
        "lumi_block": 1 + times[clusters.event] // _BLOCK_NS,
        "event": clusters.event + 1,
        "time": run_start + times[clusters.event],
        "partition": pd.Categorical.from_codes(clusters.partition, PARTITIONS),
        "q_factor": clusters.q.clip(0, _MAX_Q).astype(np.float32),
        "timing": clusters.timing.astype(np.float32),
    }
    return pd.DataFrame(columns).sort_values("event", kind="stable", ignore_index=True), faults


def _draw_burst_times(rng: np.random.Generator, start: int) -> np.ndarray:
    """The noise fires the trigger a few times within 10 microseconds to 1 millisecond."""
    return start + rng.integers(0, int(10 ** rng.uniform(4, 6)), 2 + rng.poisson(5))


def _draw_collision_clusters(rng: np.random.Generator, times: np.ndarray, *, is_heavy_ion: bool) -> _Clusters:
    """Activity follows the decaying pile-up in a proton run, and each collision's centrality in a heavy-ion run."""
    pileup = rng.uniform(0.6, 1.2) * np.exp(-times / (40 * _BLOCK_NS))
    activity = 0.3 + 2.2 * rng.beta(0.8, 1.6, len(times)) if is_heavy_ion else pileup
    counts = rng.poisson(45 * activity[:, None] * _CLUSTER_FRACTIONS)
    event, partition = np.divmod(np.arange(counts.size).repeat(counts.ravel()), len(PARTITIONS))
    mean_q = (_NOMINAL_Q * rng.normal(1, 0.01, len(PARTITIONS)))[partition]
    q = mean_q * (0.55 if is_heavy_ion else 0.5 + 0.5 * activity[event]) * rng.lognormal(-0.32, 0.8, len(event))
    timing_offsets = rng.normal(0, 0.03, len(PARTITIONS))
    timing = timing_offsets[partition] + (0.9 if is_heavy_ion else 1.5) * rng.standard_t(5, len(event))
    return _Clusters(event, partition, q, timing)


def _draw_noise_clusters(rng: np.random.Generator, event_indices: np.ndarray, partition: int) -> _Clusters:
    event = event_indices.repeat(1 + rng.poisson(10 ** rng.uniform(0, 1.3), len(event_indices)))
    q = _NOISY_Q * (_MAX_Q / _NOISY_Q) ** rng.random(len(event))
    return _Clusters(event, np.full(len(event), partition), q, rng.uniform(-25, 25, len(event)))


def _apply_slow_fault(clusters: _Clusters, kind: str, is_affected: np.ndarray) -> _Clusters:
    if kind == "no clusters":
        return _Clusters(*(column[~is_affected] for column in clusters))
    if kind == "timing shift":
        clusters.timing[is_affected] += 1.0
    else:
        clusters.q[is_affected] *= 1.6  # still far below _NOISY_Q
    return clusters


def _write_table(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
        return
    import uproot

    table = table.assign(partition=table["partition"].cat.codes)
    branches = {name: column.to_numpy() for name, column in table.items()}
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        file.mktree("clusters", {name: array.dtype for name, array in branches.items()}).extend(branches)
