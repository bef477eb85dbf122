"""A shuffled reference sample, and the subset of it that serves a toy size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lhcml_dist.errors import InputError
from lhcml_dist.runtime.cache_keys import compute_cache_key
from lhcml_dist.studies.nplm.design import ReferenceSplit, split_reference, split_weighted_reference
from lhcml_dist.studies.nplm.settings import MIN_REFERENCE_SIZE


@dataclass(frozen=True, eq=False)
class ReferenceSubset:
    """The first `split.total_rows` rows of a reference."""

    split: ReferenceSplit
    events: np.ndarray
    weights: np.ndarray | None

    @cached_property
    def content_key(self) -> str:
        """The hash of `events` and `weights`, computed once for all batches."""
        return compute_cache_key(self.events, self.weights)


class Reference:
    """`events` are shuffled, so any prefix is a random sample. `requested_fit_rows` is the setting `reference_size`."""

    def __init__(
        self, events: np.ndarray, weights: np.ndarray | None, requested_fit_rows: int | None, seed: int
    ) -> None:
        self.events, self.weights, self.requested_fit_rows, self._seed = events, weights, requested_fit_rows, seed
        self._efficiency = None if weights is None else float(weights.mean() ** 2 / np.square(weights).mean())
        self._subsets: dict[ReferenceSplit, ReferenceSubset] = {}

    @classmethod
    def from_unshuffled(
        cls, events: np.ndarray, weights: np.ndarray | None, requested_fit_rows: int | None, seed: int
    ) -> Reference:
        """Shuffle the events, drop those of weight 0, and scale the weights to a maximum of 1."""
        order = np.random.default_rng([seed, 0]).permutation(len(events))
        if weights is not None:
            order = order[weights[order] > 0]
            weights = weights[order] / weights.max() if np.ptp(weights[order]) else None
        return cls(events.take(order, axis=0), weights, requested_fit_rows, seed)

    def get_subset(self, toy_size: float) -> ReferenceSubset:
        """Return the rows for toys of `toy_size` events, from `unweighted` if too few weighted rows are spare."""
        arguments = len(self.events), toy_size, self.requested_fit_rows
        if self._efficiency is None:
            split = split_reference(*arguments)
        elif weighted_split := split_weighted_reference(*arguments, self._efficiency):
            split = weighted_split
        else:
            return self.unweighted.get_subset(toy_size)
        if split not in self._subsets:
            weights = None if self.weights is None else self.weights[: split.total_rows]
            self._subsets[split] = ReferenceSubset(split, self.events[: split.total_rows], weights)
        return self._subsets[split]

    @cached_property
    def unweighted(self) -> Reference:
        """Events accepted with probabilities equal to their weights, and hence exchangeable with a batch's."""
        assert self.weights is not None
        is_accepted = np.random.default_rng([self._seed, 3]).random(len(self.weights)) < self.weights
        if is_accepted.sum() < MIN_REFERENCE_SIZE:
            raise InputError(
                f"weights: the largest is {1 / self.weights.mean():.3g} times the mean, so resampling the reference "
                f"leaves {is_accepted.sum()} events, and {MIN_REFERENCE_SIZE} are needed. Give more events, or more "
                "uniform weights."
            )
        return Reference(self.events[is_accepted], None, self.requested_fit_rows, self._seed)
