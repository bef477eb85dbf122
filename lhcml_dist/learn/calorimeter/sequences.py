"""Index arithmetic on sequences: contiguous ranges of events that no window may cross.

An array of events is divided by `sequence_starts`, the ascending index of each sequence's first event.
"""

import numpy as np


def find_window_starts(sequence_starts: np.ndarray, event_count: int, window: int) -> np.ndarray:
    """Return each index at which a sliding window of `window` events fits within one sequence."""
    sequence_stops = np.append(sequence_starts[1:], event_count).repeat(np.diff(sequence_starts, append=event_count))
    return np.flatnonzero(np.arange(event_count) + window <= sequence_stops)


def tile_sequences(sequence_starts: np.ndarray, event_count: int, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Cover each sequence with adjacent windows.

    The last window of a sequence overlaps the previous one. A sequence shorter than `window` is repeated to fill it.
    Returns the event indices, of shape (window_count, window), and a mask that selects each event exactly once.
    """
    lengths = np.diff(sequence_starts, append=event_count)
    window_counts = -(-lengths // window)
    sequence_indices = np.arange(len(sequence_starts)).repeat(window_counts)
    first_windows = (window_counts.cumsum() - window_counts)[sequence_indices]
    window_offsets = ((np.arange(window_counts.sum()) - first_windows) * window)[:, None]
    sequence_lengths = lengths[sequence_indices, None]
    event_offsets = np.minimum(window_offsets, (sequence_lengths - window).clip(0)) + np.arange(window)
    is_first_occurrence = (event_offsets >= window_offsets) & (event_offsets < sequence_lengths)
    return sequence_starts[sequence_indices, None] + event_offsets % sequence_lengths, is_first_occurrence


def find_flagged_spans(flagged: np.ndarray, sequence_starts: np.ndarray, min_length: int) -> np.ndarray:
    """Return (start, stop) of each span of at least `min_length` flagged events, and of each fully flagged sequence."""
    is_first, is_last = flagged.copy(), flagged.copy()
    is_first[1:] &= ~flagged[:-1]
    is_last[:-1] &= ~flagged[1:]
    is_first[sequence_starts] = flagged[sequence_starts]
    is_last[sequence_starts - 1] = flagged[sequence_starts - 1]
    starts, stops = np.flatnonzero(is_first), np.flatnonzero(is_last) + 1
    is_whole_sequence = np.isin(starts, sequence_starts) & np.isin(stops, np.append(sequence_starts, len(flagged)))
    return np.column_stack([starts, stops])[(stops - starts >= min_length) | is_whole_sequence]
