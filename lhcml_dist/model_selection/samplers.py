"""Samplers, which propose the parameters of trials."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lhcml_dist.model_selection.space import Space

_MAX_HISTORY_LENGTH = 300
_RETAINED_BEST_COUNT = 50
_RETAINED_LATEST_COUNT = 100


class GridSampler:
    """Enumerates the grid, with the last parameter varying fastest."""

    def __init__(self, space: Space) -> None:
        self._names = list(space)
        self._points = itertools.product(*(dimension.list_grid_values() for dimension in space.values()))

    def propose_params(self, count: int) -> list[dict[str, Any]]:
        return [dict(zip(self._names, point, strict=True)) for point in itertools.islice(self._points, count)]

    def report_scores(self, scores: Sequence[float]) -> None:
        """A grid does not depend on the scores."""


class OptunaSampler:
    """TPE or random sampling. A long history is cut to the best and latest trials, so that proposals stay fast."""

    def __init__(self, space: Space, use_tpe: bool, seed: int) -> None:
        self._space, self._use_tpe, self._seed = space, use_tpe, seed
        self._distributions = {name: dimension.make_distribution() for name, dimension in space.items()}
        self._study_count, self._pending_trials = 0, list[Any]()
        self._study = self._create_study()

    def propose_params(self, count: int) -> list[dict[str, Any]]:
        self._pending_trials = [self._study.ask(self._distributions) for _ in range(count)]
        return [
            {name: self._space[name].get_value(coordinate) for name, coordinate in trial.params.items()}
            for trial in self._pending_trials
        ]

    def report_scores(self, scores: Sequence[float]) -> None:
        """Record a score, of which higher is better, for each of the latest proposals."""
        for trial, score in zip(self._pending_trials, scores, strict=True):
            self._study.tell(trial, score)
        if self._pending_trials[-1].number >= _MAX_HISTORY_LENGTH:
            history = self._study.get_trials(deepcopy=False)
            earlier, latest = history[:-_RETAINED_LATEST_COUNT], history[-_RETAINED_LATEST_COUNT:]
            self._study = self._create_study()
            if self._use_tpe:
                best = sorted(earlier, key=lambda trial: -trial.value)[:_RETAINED_BEST_COUNT]
                self._study.add_trials([*best, *latest])

    def _create_study(self) -> Any:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study_count += 1
        seed = int(np.random.default_rng([self._seed, self._study_count]).integers(2**31))
        sampler_class = optuna.samplers.TPESampler if self._use_tpe else optuna.samplers.RandomSampler
        return optuna.create_study(direction="maximize", sampler=sampler_class(seed=seed))
