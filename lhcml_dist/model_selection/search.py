"""Hyperparameter search in waves.

A trial's parameters depend only on the seed and on the results of earlier waves. Any number of workers therefore gives
the same trials, and a rerun replays them from the cache.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import RunError
from lhcml_dist.learn.tabular.models import Dataset, Recipe
from lhcml_dist.learn.tabular.scores import get_metric_sign
from lhcml_dist.learn.tabular.splits import Folds
from lhcml_dist.model_selection.fits import FoldFits
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.samplers import GridSampler, OptunaSampler
from lhcml_dist.model_selection.space import Space
from lhcml_dist.model_selection.trials import Objective, Trial, TrialResult, TrialRunner, evaluate_steps
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit

_LEADER_COUNT = 3
_MAX_WAVE_SIZE = 512
# Fields of a built-in model's `Recipe` that can be searched like hyperparameters.
_PREPROCESSING_OPTIONS = ("standardise", "components")


@dataclass(frozen=True)
class SearchStrategy:
    sampler: str
    """tpe, random or grid."""
    trial_count: int
    seed: int
    wave_size: int = 4
    prune_after: int = 1
    """The number of steps before a trial can be pruned; 0 disables pruning."""
    timeout: float | None = None
    """Seconds for each trial."""

    def get_wave_size(self, finished_count: int) -> int:
        """Return the size of the next wave. Without TPE only pruning needs feedback, so the size doubles."""
        if self.sampler == "tpe":
            size = self.wave_size
        else:
            size = min(max(self.wave_size, finished_count), _MAX_WAVE_SIZE) if self.prune_after else _MAX_WAVE_SIZE
        return min(size, self.trial_count - finished_count)


@dataclass(frozen=True)
class _ModelObjective(Objective):
    problem: Problem
    fits: FoldFits
    metric: str

    def create_unit(self, trial: Trial) -> Unit:
        fits = replace(self.fits, recipe=apply_params(self.fits.recipe, trial.params))
        return fits.create_unit(run_model_trial, self.problem, self.metric, trial.pruning_thresholds)


@task("model_selection.model_trial", version=1)
def run_model_trial(data: Dataset, fits: FoldFits, metric: str, pruning_thresholds: Sequence[float]) -> Arrays:
    iterate_scores = partial(fits.iterate_running_means, data, metric)
    return evaluate_steps(iterate_scores, get_metric_sign(metric), pruning_thresholds).to_arrays()


def make_model_objective(problem: Problem, recipe: Recipe, folds: Folds, metric: str, seed: int) -> Objective:
    """Return the objective that cross-validates `recipe`, with a step for each fold."""
    return _ModelObjective(
        get_metric_sign(metric), problem, FoldFits(recipe, seed, folds, range(folds.fold_count)), metric
    )


def apply_params(recipe: Recipe, params: Mapping[str, Any]) -> Recipe:
    """Return `recipe` with a trial's `params`."""
    options = {name: value for name, value in params.items() if name in _PREPROCESSING_OPTIONS and recipe.code is None}
    hyperparameters = {name: value for name, value in params.items() if name not in options}
    return replace(recipe, params={**recipe.params, **hyperparameters}, **options)


class _Pruner:
    """Tracks the best complete trials. A trial is pruned at the first step at which it is worse than all of them."""

    def __init__(self, objective_sign: int, prune_after: int) -> None:
        self._sign, self._prune_after = objective_sign, prune_after
        self._leaders: list[list[float]] = []

    def compute_thresholds(self) -> list[float]:
        if not self._prune_after or len(self._leaders) < _LEADER_COUNT:
            return []
        worst_scores = map(min, zip(*self._leaders, strict=False))
        return [score if step >= self._prune_after else -math.inf for step, score in enumerate(worst_scores, 1)]

    def add_result(self, result: TrialResult, thresholds: Sequence[float]) -> float:
        """Record a trial that ran with `thresholds`. Return its final score for the sampler; higher is better."""
        if not result.has_score:
            return -math.inf
        scores = [self._sign * score for score in result.scores]
        if result.state == "pruned":  # extrapolate, keeping its distance from the leaders
            return scores[-1] + (self._leaders[-1][-1] - thresholds[len(scores) - 1])
        self._leaders = sorted([*self._leaders, scores], key=lambda leader: -leader[-1])[:_LEADER_COUNT]
        return scores[-1]


def run_search(
    work: Work, objective: Objective, space: Space, strategy: SearchStrategy, stage: str = "Trials"
) -> pd.DataFrame:
    """Run a hyperparameter search.

    Parameters
    ----------
    work
        Runs and caches the trials.
    objective
        What to optimise.
    space
        The parameters to search.
    strategy
        The sampler, the number of trials and the pruning.
    stage
        The name in the progress display.

    Returns
    -------
    DataFrame
        A row for each trial: trial, state, score, steps, seconds, error, and the dictionaries params and details.
    """
    sampler = (
        GridSampler(space)
        if strategy.sampler == "grid"
        else OptunaSampler(space, strategy.sampler == "tpe", strategy.seed)
    )
    runner, pruner = TrialRunner(work, objective, strategy.timeout), _Pruner(objective.sign, strategy.prune_after)
    rows: list[tuple[Any, ...]] = []
    with work.progress.track_series(stage, strategy.trial_count):
        while len(rows) < strategy.trial_count:
            proposals = sampler.propose_params(strategy.get_wave_size(len(rows)))
            if not proposals:
                break
            thresholds = pruner.compute_thresholds()
            trials = [
                Trial(params, (strategy.seed * 1_000_003 + index) % 2**31 if objective.is_stochastic else 0, thresholds)
                for index, params in enumerate(proposals, len(rows))
            ]
            results = runner.run(trials)
            sampler.report_scores([pruner.add_result(result, thresholds) for result in results])
            for params, result in zip(proposals, results, strict=True):
                score = result.scores[-1] if result.has_score else math.nan
                outcome = result.state, score, len(result.scores), result.seconds, result.error
                rows.append((len(rows), *outcome, params, result.details))
    return pd.DataFrame(rows, columns=["trial", "state", "score", "steps", "seconds", "error", "params", "details"])


def select_best_trial(trials: pd.DataFrame, objective_sign: int) -> pd.Series:
    """Return the best complete row of a result of `run_search`. Raises RunError if there is none."""
    complete = trials[trials["state"] == "complete"]
    if complete.empty:
        raise RunError(f"None of the {len(trials)} trials succeeded. The first: {trials['error'].iloc[0]}")
    return complete.loc[(objective_sign * complete["score"]).idxmax()]


def tune_recipe(
    work: Work, problem: Problem, recipe: Recipe, folds: Folds, metric: str, space: Space, strategy: SearchStrategy
) -> Recipe:
    """Return `recipe` with the hyperparameters in `space` that have the best cross-validated `metric`."""
    objective = make_model_objective(problem, recipe, folds, metric, strategy.seed)
    trials = run_search(work, objective, space, strategy, f"Search for {recipe.name}")
    return apply_params(recipe, select_best_trial(trials, objective.sign)["params"])
