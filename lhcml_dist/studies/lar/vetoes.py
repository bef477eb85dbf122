"""Derives flagged events, veto windows and vetoed time per luminosity block from the losses of one file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.learn.calorimeter.sequences import find_flagged_spans
from lhcml_dist.studies.lar.intervals import NO_INTERVALS, measure_overlap
from lhcml_dist.studies.lar.scoring import ScoredSeries

_WINDOW_DTYPES = {
    "file": "str",
    **dict.fromkeys(["run", "lumi_block", "last_lumi_block", "start_ns", "end_ns"], "Int64"),
    **dict.fromkeys(["first_row", "last_row", "events"], "int64"),
    "loss": "float64",
    "channels": "str",
}
_MIN_VOTE_RATIO = 0.25
"""A window lists each channel that has at least this fraction of the top channel's votes."""


@dataclass(frozen=True)
class Vetoes:
    """The results for one file."""

    scored: ScoredSeries
    events: pd.DataFrame
    windows: pd.DataFrame
    blocks: pd.DataFrame
    window_spans: np.ndarray
    """Start and stop event index of each window."""
    live_intervals: np.ndarray
    """Time interval of each sequence. Empty if the file has no times."""
    veto_intervals: np.ndarray
    """Time interval of each window, with margins. Empty if the file has no times."""


def find_vetoes(
    scored: ScoredSeries, threshold: float, channels: Sequence[str], consecutive: int, margin_ns: int
) -> Vetoes:
    """Flag losses above `threshold`, and make a window of each `consecutive` or more flagged events."""
    keys = scored.series.read_keys("row", "time", "run", "lumi_block", "event")
    flagged = scored.losses > threshold
    spans = find_flagged_spans(flagged, scored.sequence_starts, consecutive)
    live_intervals = veto_intervals = NO_INTERVALS
    if "time" in keys:
        live_intervals = _convert_to_intervals(_split_into_spans(scored.sequence_starts, len(flagged)), keys["time"])
        spans, veto_intervals = _add_margins(spans, keys["time"], scored.sequence_starts, margin_ns)
    return Vetoes(
        scored,
        events=_build_event_table(keys, scored.losses, flagged),
        windows=_build_window_table(scored, keys, flagged, spans, veto_intervals, channels),
        blocks=_build_block_table(keys, scored.sequence_starts, spans, veto_intervals).assign(file=scored.series.name),
        window_spans=spans,
        live_intervals=live_intervals,
        veto_intervals=veto_intervals,
    )


def _split_into_spans(starts: np.ndarray, event_count: int) -> np.ndarray:
    return np.column_stack([starts, np.append(starts[1:], event_count)])


def _convert_to_intervals(spans: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.column_stack([times[spans[:, 0]], times[spans[:, 1] - 1] + 1])


def _add_margins(
    spans: np.ndarray, times: np.ndarray, sequence_starts: np.ndarray, margin_ns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return spans and padded time intervals. Spans of one sequence whose intervals overlap are merged."""
    intervals = _convert_to_intervals(spans, times) + np.array([-margin_ns, margin_ns])
    sequences = np.searchsorted(sequence_starts, spans[:, 0], "right")
    is_separate = (intervals[1:, 0] > intervals[:-1, 1]) | (sequences[1:] != sequences[:-1])
    is_first, is_last = np.append(True, is_separate)[: len(spans)], np.append(is_separate, True)[: len(spans)]
    return (
        np.column_stack([spans[is_first, 0], spans[is_last, 1]]),
        np.column_stack([intervals[is_first, 0], intervals[is_last, 1]]),
    )


def _build_event_table(keys: Mapping[str, np.ndarray], losses: np.ndarray, flagged: np.ndarray) -> pd.DataFrame:
    """Return one row per event, in the order of the input file."""
    columns = {"row": keys["row"], "loss": losses, "flagged": flagged}
    columns |= {"time_ns" if name == "time" else name: column for name, column in keys.items()}
    table = pd.DataFrame(columns, copy=False)
    return table if table["row"].is_monotonic_increasing else table.sort_values("row", ignore_index=True)


def _build_window_table(
    scored: ScoredSeries,
    keys: Mapping[str, np.ndarray],
    flagged: np.ndarray,
    spans: np.ndarray,
    intervals: np.ndarray,
    channels: Sequence[str],
) -> pd.DataFrame:
    first, last = spans[:, 0], spans[:, 1] - 1
    table = pd.DataFrame({"first_row": keys["row"][first], "last_row": keys["row"][last], "events": last - first + 1})
    table["file"] = scored.series.name
    table["loss"] = [scored.losses[start:stop].max() for start, stop in spans]
    table["channels"] = [
        _format_top_channels(scored.top_channels[start:stop][flagged[start:stop]], channels) for start, stop in spans
    ]
    if "time" in keys:
        table["start_ns"], table["end_ns"] = intervals.T
    if "run" in keys:
        table["run"] = keys["run"][first]
    if "lumi_block" in keys:
        table["lumi_block"], table["last_lumi_block"] = keys["lumi_block"][first], keys["lumi_block"][last]
    return table.reindex(columns=list(_WINDOW_DTYPES)).astype(_WINDOW_DTYPES)


def _format_top_channels(top_channels: np.ndarray, channels: Sequence[str]) -> str:
    """List the channels by their votes. An event gives its nth top channel a vote of 1/n."""
    weights = np.broadcast_to(1 / np.arange(1, top_channels.shape[1] + 1), top_channels.shape)
    is_channel = top_channels >= 0
    votes = np.bincount(top_channels[is_channel], weights[is_channel], len(channels))
    ranking = np.argsort(-votes, kind="stable").tolist()
    return ", ".join(channels[index] for index in ranking if votes[index] >= _MIN_VOTE_RATIO * votes.max())


def _build_block_table(
    keys: Mapping[str, np.ndarray], sequence_starts: np.ndarray, window_spans: np.ndarray, veto_intervals: np.ndarray
) -> pd.DataFrame:
    """Return the live and vetoed length of each luminosity block: in nanoseconds or, without times, in events."""
    if not {"run", "lumi_block"} <= set(keys):
        return pd.DataFrame(columns=["run", "lumi_block", "events", "live", "vetoed"], dtype=int)
    block_changes = (np.diff(keys["run"]) != 0) | (np.diff(keys["lumi_block"]) != 0)
    starts = np.union1d(sequence_starts, np.flatnonzero(block_changes) + 1)
    spans = _split_into_spans(starts, len(keys["row"]))
    if "time" in keys:
        live, vetoed = _convert_to_intervals(spans, keys["time"]), veto_intervals
    else:
        live, vetoed = spans, window_spans
    columns = {
        "run": keys["run"][starts],
        "lumi_block": keys["lumi_block"][starts],
        "events": np.diff(spans)[:, 0],
        "live": np.diff(live)[:, 0],
        "vetoed": measure_overlap(live, vetoed),
    }
    return pd.DataFrame(columns).groupby(["run", "lumi_block"], as_index=False).sum()
