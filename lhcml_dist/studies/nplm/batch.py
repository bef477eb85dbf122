"""A batch of events to test, and its subsampling."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Batch:
    events: np.ndarray
    """Shape (events, columns). The events have equal weights."""
    event_weight: float = 1.0
    """The number of expected events that each one represents."""


def resample_batch(events: np.ndarray, weights: np.ndarray, seed: int, *, keep_rate: bool) -> Batch:
    """Accept each event with a probability proportional to its weight.

    The accepted events are an independent sample of the weighted distribution, so the toys of unweighted batches are a
    valid null for any distribution of weights. With `keep_rate`, their count times `event_weight` estimates the sum of
    the weights, and `event_weight` is 1 unless a weight exceeds 1.
    """
    event_weight = float(weights.max(initial=1.0 if keep_rate else 0.0))
    is_accepted = np.random.default_rng([seed, 5]).random(len(weights)) * event_weight < weights
    return Batch(events[is_accepted], event_weight if keep_rate else 1.0)


def trim_batch(batch: Batch, size_step: float, seed: int) -> Batch:
    """Drop random rows, down to the next size in a geometric sequence with ratio 1 + `size_step`."""
    if not size_step:
        return batch
    size = 1
    while (next_size := max(size + 1, int(size * (1 + size_step)))) <= len(batch.events):
        size = next_size
    rows = np.random.default_rng([seed, 4]).permutation(len(batch.events))[:size]
    return replace(batch, events=batch.events[np.sort(rows)])
