"""Trials of a hyperparameter search: what a worker runs, and what it returns."""

import math
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from lhcml_dist.engines.work import Work
from lhcml_dist.engines.worker import Failure
from lhcml_dist.errors import InputError
from lhcml_dist.memory_budget import is_out_of_memory
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.artifacts import pack_content, unpack_content
from lhcml_dist.store.units import FAILED, Unit

_MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class Trial:
    params: Mapping[str, Any]
    seed: int
    pruning_thresholds: Sequence[float] = ()
    """For each step, the score times the objective's sign below which the trial is pruned."""


@dataclass(frozen=True)
class TrialResult:
    state: Literal["complete", "pruned", "failed", "timeout"]
    scores: Sequence[float] = ()
    """One for each finished step."""
    seconds: float = math.nan
    error: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON that the objective adds, such as a job's notes."""

    @property
    def has_score(self) -> bool:
        return self.state in ("complete", "pruned")

    def to_arrays(self, *, is_cacheable: bool = True) -> Arrays:
        """Convert to a unit's result. A trial without a score is never cached, so the next run retries it."""
        arrays = pack_content(vars(self))
        return arrays if self.has_score and is_cacheable else {**arrays, FAILED: np.array(True)}

    @classmethod
    def from_outcome(cls, outcome: Arrays | Failure) -> Self:
        if isinstance(outcome, Failure):
            return cls("timeout" if outcome.timed_out else "failed", error=outcome.reason)
        return cls(**unpack_content(outcome))


@dataclass(frozen=True)
class Objective(ABC):
    """The function that a search optimises."""

    sign: int
    """1 to maximise, -1 to minimise."""

    @property
    def is_stochastic(self) -> bool:
        """Whether each trial gets a distinct seed. Otherwise the seed is 0, and equal parameters share a unit."""
        return False

    @abstractmethod
    def create_unit(self, trial: Trial) -> Unit:
        """Describe a call that returns `TrialResult.to_arrays()`. An InputError fails this trial alone."""

    def is_outdated(self, result: TrialResult) -> bool:
        """Whether a cached result depends on something outside its key that has changed."""
        return False


def evaluate_steps(iterate_scores: Callable[[], Iterable[Any]], sign: int, thresholds: Sequence[float]) -> TrialResult:
    """Consume successive estimates of a score until they end, raise, or fall below a pruning threshold."""
    start_time, scores = time.perf_counter(), list[float]()
    try:
        for step, score in enumerate(map(float, iterate_scores())):
            if not math.isfinite(score):
                raise ValueError(f"the score is {score}")
            scores.append(score)
            if step < len(thresholds) - 1 and sign * score < thresholds[step]:
                return TrialResult("pruned", scores, time.perf_counter() - start_time)
        if not scores:
            raise ValueError("there is no score")
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):  # the worker retries with a smaller memory budget
            raise
        return TrialResult("failed", scores, time.perf_counter() - start_time, _format_error(error))
    return TrialResult("complete", scores, time.perf_counter() - start_time)


def _format_error(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[:_MAX_ERROR_LENGTH]


class TrialRunner:
    """Runs the trials of one objective. A failed trial is not repeated by this runner, but is by the next run."""

    def __init__(self, work: Work, objective: Objective, timeout: float | None) -> None:
        self._work, self._objective, self._timeout = work, objective, timeout
        self._failures: dict[str, TrialResult] = {}

    def run(self, trials: Sequence[Trial]) -> list[TrialResult]:
        """Return the results in the order of `trials`."""
        results, units = dict[int, TrialResult](), dict[int, Unit]()
        for index, trial in enumerate(trials):
            try:
                units[index] = replace(self._objective.create_unit(trial), timeout=self._timeout)
            except InputError as error:
                results[index] = TrialResult("failed", error=_format_error(error))
        computed = self._compute_units([unit for unit in units.values() if unit.key not in self._failures])
        stale_keys = {key for key, result in computed.items() if self._work.was_reused(key) and self._is_stale(result)}
        if stale_keys:
            self._work.store.discard(stale_keys)
            computed |= self._compute_units([unit for unit in units.values() if unit.key in stale_keys])
        self._failures |= {key: result for key, result in computed.items() if not result.has_score}
        results |= {index: computed.get(unit.key) or self._failures[unit.key] for index, unit in units.items()}
        return [results[index] for index in range(len(trials))]

    def _is_stale(self, result: TrialResult) -> bool:
        """The timeout is not in the cache key, so that raising it keeps the finished trials."""
        return result.seconds > (self._timeout or math.inf) or self._objective.is_outdated(result)

    def _compute_units(self, units: list[Unit]) -> dict[str, TrialResult]:
        outcomes = self._work.iterate_outcomes("Trials", units)
        return {unit.key: TrialResult.from_outcome(outcome) for unit, outcome in outcomes}
