"""Builds the result tables, summary and verdict from the vetoes of all files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.formats.good_runs import GoodRuns
from lhcml_dist.studies.lar.intervals import is_in_intervals, measure_overlap
from lhcml_dist.studies.lar.scoring import ScoredSeries, SeriesScorer
from lhcml_dist.studies.lar.vetoes import Vetoes

_HISTOGRAM_BIN_COUNT = 80
_TIMELINE_POINT_COUNT = 1500
_EXAMPLE_COUNT, _EXAMPLE_CHANNEL_COUNT = 6, 3
_MIN_EXAMPLE_PADDING, _MAX_EXAMPLE_LENGTH = 60, 6000


def build_veto_tables(vetoes_by_file: Sequence[Vetoes], block_share: float) -> dict[str, pd.DataFrame]:
    """Return the tables events, windows, blocks and files."""
    blocks = pd.concat([vetoes.blocks for vetoes in vetoes_by_file], ignore_index=True)
    totals = blocks.groupby(["run", "lumi_block"])[["vetoed", "live"]].transform("sum")  # a block may span files
    vetoed_share = (totals["vetoed"] / totals["live"].clip(1)).astype(float)
    blocks = blocks[["file", "run", "lumi_block", "events"]]
    blocks = blocks.assign(vetoed_share=vetoed_share, bad=vetoed_share > block_share)
    bad_block_counts = blocks.groupby("file")["bad"].sum()
    files = [
        {
            "file": vetoes.scored.series.name,
            "events": len(vetoes.events),
            "flagged": int(vetoes.events["flagged"].sum()),
            "windows": len(vetoes.windows),
            "bad_blocks": int(bad_block_counts.get(vetoes.scored.series.name, 0)),
            "seconds": np.diff(vetoes.live_intervals).sum() / 1e9,
            "vetoed_seconds": measure_overlap(vetoes.live_intervals, vetoes.veto_intervals).sum() / 1e9,
        }
        for vetoes in vetoes_by_file
    ]
    return {
        "events": _concatenate_events([vetoes.events for vetoes in vetoes_by_file], [row["file"] for row in files]),
        "windows": pd.concat([vetoes.windows for vetoes in vetoes_by_file], ignore_index=True),
        "blocks": blocks,
        "files": pd.DataFrame(files),
    }


def _concatenate_events(tables: Sequence[pd.DataFrame], file_names: Sequence[Any]) -> pd.DataFrame:
    # A column that some files lack must be nullable: float64 cannot hold a time in nanoseconds.
    common_columns = set.intersection(*map(set, tables))
    tables = [table.astype(dict.fromkeys(set(table) - common_columns, "Int64")) for table in tables]
    file_codes = np.arange(len(tables), dtype=np.min_scalar_type(-len(tables))).repeat(list(map(len, tables)))
    events = tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
    events.insert(0, "file", pd.Categorical.from_codes(file_codes, file_names))
    return events


def build_histogram(good_losses: np.ndarray, scored_files: Sequence[ScoredSeries], threshold: float) -> pd.DataFrame:
    """Count held-out and scored losses in logarithmic bins. The outer bins include underflow and overflow."""
    low = max(float(np.quantile(good_losses, 0.001)), 1e-4 * threshold)
    high = max([2 * threshold, *(float(scored.losses.max()) for scored in scored_files)])
    edges = np.geomspace(min(low, threshold / 2), high, _HISTOGRAM_BIN_COUNT + 1)

    def count_losses(losses: np.ndarray) -> np.ndarray:
        return np.histogram(losses.clip(edges[0] * 1.001, edges[-1] * 0.999), edges)[0]

    data_counts = sum((count_losses(scored.losses) for scored in scored_files), np.zeros(_HISTOGRAM_BIN_COUNT, int))
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:], "good": count_losses(good_losses), "data": data_counts})


def build_timeline(scored_files: Sequence[ScoredSeries]) -> pd.DataFrame:
    """Downsample the losses of all files to the maximum of each group of events."""
    group_size = -(-sum(len(scored.losses) for scored in scored_files) // _TIMELINE_POINT_COUNT)
    tables = []
    for scored in scored_files:
        starts = np.arange(0, len(scored.losses), group_size)
        maxima = np.maximum.reduceat(scored.losses, starts)
        tables.append(pd.DataFrame({"file": scored.series.name, "event": starts, "loss": maxima}))
    return pd.concat(tables, ignore_index=True)


def build_examples(
    scorer: SeriesScorer, vetoes_by_file: Sequence[Vetoes], windows: pd.DataFrame, channels: Sequence[str]
) -> pd.DataFrame:
    """Return input and reconstruction around the `windows` with the most events and with the highest loss."""
    window_spans = [(vetoes.scored, *span) for vetoes in vetoes_by_file for span in vetoes.window_spans.tolist()]
    ranks = windows[["events", "loss"]].rank(ascending=False, method="first").min(axis=1)
    window_indices = ranks.sort_values(kind="stable").index[:_EXAMPLE_COUNT]
    padded_spans = [_pad_span(*window_spans[index]) for index in window_indices]
    results = scorer.reconstruct_spans(padded_spans)
    rows = []
    for index, (scored, first, last), result in zip(window_indices, padded_spans, results, strict=True):
        _, start, stop = window_spans[index]
        votes = np.bincount(scored.top_channels[start:stop].ravel() + 1, minlength=len(channels) + 1)[1:]
        for channel in np.argsort(-votes, kind="stable")[: min(_EXAMPLE_CHANNEL_COUNT, np.count_nonzero(votes))]:
            arrays = result["input"][:, channel], result["reconstruction"][:, channel], scored.losses[first:last]
            rows.append((index, channels[channel], start - first, stop - first, *arrays))
    return pd.DataFrame(rows, columns=["window", "channel", "start", "stop", "input", "reconstruction", "loss"])


def _pad_span(scored: ScoredSeries, start: int, stop: int) -> tuple[ScoredSeries, int, int]:
    padding = max(_MIN_EXAMPLE_PADDING, min(stop - start, _MAX_EXAMPLE_LENGTH) // 4)
    padded_start = max(0, start - padding)
    return scored, padded_start, min(len(scored.losses), stop + padding, padded_start + _MAX_EXAMPLE_LENGTH)


def summarize_vetoes(files: pd.DataFrame, blocks: pd.DataFrame) -> dict[str, Any]:
    """Return the summary's totals over all files."""
    unique_blocks = blocks.drop_duplicates(["run", "lumi_block"])
    live_seconds = files["seconds"].sum()
    return {
        **{name: int(files[name].sum()) for name in ("events", "flagged", "windows")},
        "blocks": len(unique_blocks),
        "bad_blocks": int(unique_blocks["bad"].sum()),
        "time_lost": float(files["vetoed_seconds"].sum() / live_seconds) if live_seconds else None,
    }


def evaluate_vetoes(vetoes_by_file: Sequence[Vetoes], bursts: np.ndarray) -> dict[str, Any]:
    """Compare the vetoes with those of `bursts` that overlap the live time. Empty if there are none."""
    live = np.vstack([vetoes.live_intervals for vetoes in vetoes_by_file])
    vetoed = np.vstack([vetoes.veto_intervals for vetoes in vetoes_by_file])
    bursts = bursts[measure_overlap(bursts, live) > 0]
    if not len(bursts):
        return {}
    event_tables = [vetoes.events for vetoes in vetoes_by_file]
    in_burst = np.concatenate([is_in_intervals(events["time_ns"].to_numpy(), bursts) for events in event_tables])
    flagged = np.concatenate([events["flagged"] for events in event_tables])
    burst_ns = measure_overlap(live, bursts).sum()
    falsely_vetoed_ns = measure_overlap(live, np.vstack([vetoed, bursts])).sum() - burst_ns
    return {
        "known": len(bursts),
        "recall": float((measure_overlap(bursts, vetoed) > 0).mean()),
        "good_time_vetoed": float(falsely_vetoed_ns / max(1, np.diff(live).sum() - burst_ns)),
        "f1": float(2 * (in_burst & flagged).sum() / max(1, in_burst.sum() + flagged.sum())),
    }


def remove_bad_blocks(blocks: pd.DataFrame, grl: GoodRuns | None) -> GoodRuns:
    """Return `grl`, or all of `blocks` if it is None, without the bad blocks."""
    all_blocks, bad_blocks = (
        {run: frozenset(numbers) for run, numbers in table.groupby("run")["lumi_block"]}
        for table in (blocks, blocks[blocks["bad"]])
    )
    candidates = all_blocks if grl is None else grl
    return {run: numbers - bad_blocks.get(run, frozenset()) for run, numbers in candidates.items()}


def format_verdict(summary: Mapping[str, Any]) -> str:
    if "events" not in summary:
        return f"Trained on {summary['good_events']:,} good events. The threshold is {summary['threshold']:.3g}."
    if window_count := summary["windows"]:
        noun = "veto windows" if window_count > 1 else "veto window"
        cost = "" if summary["time_lost"] is None else f", which cost {100 * summary['time_lost']:.3g}% of the time"
        verdict = f"{window_count:,} {noun} among {summary['events']:,} events{cost}."
    else:
        verdict = f"No veto window among {summary['events']:,} events, of which {summary['flagged']:,} are flagged."
    if bad_count := summary["bad_blocks"]:
        verdict += f" {bad_count:,} of {summary['blocks']:,} luminosity blocks {'are' if bad_count > 1 else 'is'} bad."
    if "known" in summary:
        verdict += f" Found {100 * summary['recall']:.3g}% of {summary['known']:,} known faults."
    return verdict
