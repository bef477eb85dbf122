"""Selects the good events of `train`, standardises them, and splits off a held-out set."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.good_runs import GoodRuns, get_good_run_mask
from lhcml_dist.learn.calorimeter.sequences import find_window_starts
from lhcml_dist.studies.lar.events import find_sequence_starts
from lhcml_dist.studies.lar.intervals import is_in_intervals
from lhcml_dist.studies.lar.model import ModelConfig, standardize_values
from lhcml_dist.studies.lar.series import Series

_MIN_WINDOW_COUNT = 6
_MAX_HELD_OUT_WINDOW_COUNT = 2000
_MAX_SEQUENCE_LENGTH = 1 << 14
_GAP_FACTOR, _GAP_SAMPLE_SIZE = 100, 100_000


@dataclass(frozen=True)
class TrainingData:
    """Good events, standardised by `centre` and `scale`."""

    values: np.ndarray
    sequence_starts: np.ndarray
    is_held_out: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    def split_windows(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the start indices of training windows and of held-out windows. No window has events of both."""
        boundaries = np.union1d(self.sequence_starts, np.flatnonzero(np.diff(self.is_held_out)) + 1)
        starts = find_window_starts(boundaries, len(self.values), window)
        training_starts, held_out_starts = starts[~self.is_held_out[starts]], starts[self.is_held_out[starts]]
        if not len(training_starts) or not len(held_out_starts):
            raise InputError(f"train: its sequences are too few to hold some out at window={window}. Lower window.")
        stride = -(-len(held_out_starts) // _MAX_HELD_OUT_WINDOW_COUNT)
        return training_starts, held_out_starts[::stride]


def estimate_gap(series_list: Sequence[Series]) -> int:
    """Return the default `gap` in nanoseconds, or 0 if there are no distinct times."""
    times = [series.read_array("time", 0, _GAP_SAMPLE_SIZE) for series in series_list if "time" in series.key_names]
    spacings = np.concatenate([np.empty(0), *map(np.diff, times)])
    spacings = spacings[spacings > 0]
    return int(_GAP_FACTOR * np.median(spacings)) if len(spacings) else 0


def load_training_data(
    series_list: Sequence[Series],
    config: ModelConfig,
    max_event_count: int,
    grl: GoodRuns | None,
    bursts: np.ndarray,
    notes: list[str],
) -> TrainingData:
    """Read about `max_event_count` events at most, which are listed in `grl` and lie outside `bursts`."""
    spans = [(series, *span) for series in series_list for span in _find_good_spans(series, config, grl, bursts)]
    lengths = np.array([stop - start for _, start, stop in spans], int)
    good_count, required_count = int(lengths.sum()), _MIN_WINDOW_COUNT * config.window
    if good_count < required_count:
        raise InputError(
            f"train: of {sum(series.event_count for series in series_list):,} events, {good_count} are good and in "
            f"sequences of a window or more, and window={config.window} needs {required_count}. Give more, or lower "
            f"window{', or check that grl lists these runs' if grl else ''}."
        )
    if good_count > max_event_count:
        # Systematic sampling: divide the events into equal strata, and take the first span that ends in each.
        strata = (lengths.cumsum() * max_event_count / good_count / lengths.max()).astype(int)
        is_sampled = np.diff(strata, prepend=-1) > 0
        spans, lengths = list(compress(spans, is_sampled)), lengths[is_sampled]
        notes.append(f"trained on {lengths.sum():,} of the {good_count:,} good events; train_events sets how many")
    values = np.vstack([series.read_array("values", start, stop) for series, start, stop in spans])
    values[np.isinf(values)] = np.nan
    sequence_starts = lengths.cumsum() - lengths
    is_held_out = _select_held_out(sequence_starts, lengths, config.window)
    centre, scale = _fit_scaling(values[~is_held_out], config.channels, config.layout.offsets, notes)
    return TrainingData(standardize_values(values, centre, scale), sequence_starts, is_held_out, centre, scale)


def _find_good_spans(
    series: Series, config: ModelConfig, grl: GoodRuns | None, bursts: np.ndarray
) -> list[tuple[int, int]]:
    """Return (start, stop) of each good sequence that fills a window. Long ones are split, for even sampling."""
    keys, is_good = series.read_keys("row", "time", "run", "lumi_block"), np.ones(series.event_count, bool)
    if grl is not None:
        is_good &= get_good_run_mask(grl, keys["run"], keys["lumi_block"])
    if len(bursts):
        is_good &= ~is_in_intervals(keys["time"], bursts)
    spans: list[tuple[int, int]] = []
    for start, stop in pairwise([*find_sequence_starts(keys, config.gap_ns, is_good), series.event_count]):
        if is_good[start] and stop - start >= config.window:
            boundaries = np.linspace(start, stop, 2 + (stop - start) // _MAX_SEQUENCE_LENGTH)
            spans += pairwise(boundaries.astype(int).tolist())
    return spans


def _select_held_out(sequence_starts: np.ndarray, lengths: np.ndarray, window: int) -> np.ndarray:
    """Return a mask of every fourth block of events, so that both sets cover every period. Blocks end at sequences."""
    event_count = lengths.sum()
    block_size = int(np.clip(event_count // 20, window, max(2048, 4 * window)))
    block_counts = (lengths // block_size).clip(1)
    offsets = np.arange(event_count) - sequence_starts.repeat(lengths)
    local_blocks = np.minimum(offsets // block_size, block_counts.repeat(lengths) - 1)
    blocks = (block_counts.cumsum() - block_counts).repeat(lengths) + local_blocks
    return blocks % 4 == min(2, block_counts.sum() - 1)


def _fit_scaling(
    values: np.ndarray, channels: Sequence[str], offsets: Sequence[float], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's mean and standard deviation, winsorised at 0.1%."""
    if empty_channels := [name for name, column in zip(channels, values.T, strict=True) if np.isnan(column).all()]:
        raise InputError(
            f"train: {format_list(empty_channels)} has no value in the good data. Leave it out with exclude."
        )
    winsorized = values.clip(*np.nanquantile(values, [0.001, 0.999], axis=0))
    centre, scale = np.nanmean(winsorized, 0, float), np.nanstd(winsorized, 0, float)
    scale = np.where(scale > 0, scale, np.nanstd(values, 0, float))
    is_constant = scale <= 1e-7 * np.abs(centre)
    if is_constant.any():
        names = format_list(np.array(channels)[is_constant])
        notes.append(f"{names} never changed in training, so any change is flagged")
    magnitude = np.abs(centre + np.array(offsets or 0.0))
    scale[is_constant] = 1e-6 * np.where(magnitude > 0, magnitude.clip(max=1), 1)[is_constant]
    return centre.astype(np.float32), scale.astype(np.float32)
