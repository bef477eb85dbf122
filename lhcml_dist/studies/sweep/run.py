"""The stages that the three kinds of sweep share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source
from lhcml_dist.model_selection.saved_model import MODEL_FILE_NAME
from lhcml_dist.model_selection.search import SearchStrategy, run_search
from lhcml_dist.model_selection.space import Space
from lhcml_dist.model_selection.trials import Objective, Trial, TrialResult, TrialRunner
from lhcml_dist.studies.base import Inputs, Outcome, Plan, RunContext
from lhcml_dist.studies.sweep.results import build_trial_table, compute_parameter_importance, convert_to_json
from lhcml_dist.studies.sweep.settings import MAX_TRIAL_COUNT, SweepSettings

_OUTPUTS = ["trials.parquet", "importance.parquet", MODEL_FILE_NAME]
_DEFAULT_TRIAL_COUNT = 100


class FinalScore(NamedTuple):
    """The best trial's score in an evaluation that did not select it."""

    value: float
    """NaN if there is none."""
    description: str
    """Its phrase in the verdict."""

    @classmethod
    def from_result(cls, result: TrialResult, condition: str) -> Self:
        if not result.has_score:
            return cls(math.nan, f"no score {condition} ({result.error})")
        return cls(result.scores[-1], f"{result.scores[-1]:.4g} {condition}")


def count_trials(space: Space, sampler: str, requested_count: int | None) -> int:
    """Return the number of trials. Raises InputError for an empty space or too large a grid."""
    if not space:
        raise InputError("space is missing. Give a list of choices or a range for each parameter to search.")
    if sampler != "grid":
        return requested_count or _DEFAULT_TRIAL_COUNT
    grid_size = math.prod(len(dimension.list_grid_coordinates()) for dimension in space.values())
    if requested_count is None and grid_size > MAX_TRIAL_COUNT:
        raise InputError(
            f"space: the grid has {grid_size} points, and {MAX_TRIAL_COUNT} is the limit. Use sampler=tpe."
        )
    return min(grid_size, requested_count or grid_size)


class SweepRun(RunContext[SweepSettings]):
    """Base of a sweep's execution."""

    @classmethod
    def create_sweep_plan(
        cls,
        settings: SweepSettings,
        resources: Resources,
        target_inputs: Inputs,
        declared_inputs: Sequence[Source],
        needs: Needs,
        code: Sequence[str],
    ) -> Plan:
        inputs = dict(target_inputs)
        if declared_inputs:  # a swept job may have this key too
            inputs["inputs"] = [*inputs.get("inputs", ()), *declared_inputs]
        return cls.create_plan(settings, resources, inputs, needs, _OUTPUTS, code)

    @property
    def declared_inputs(self) -> Sequence[Source]:
        return self.inputs.get("inputs", ())

    def run_trials(self, objective: Objective, space: Space, *, has_steps: bool) -> pd.DataFrame:
        settings = self.settings
        trial_count = count_trials(space, settings.sampler, settings.trials)
        prune_after = settings.prune_after if has_steps else 0
        strategy = SearchStrategy(
            settings.sampler, trial_count, settings.seed, settings.wave, prune_after, settings.timeout
        )
        return run_search(self.work, objective, space, strategy)

    def evaluate_with_new_seed(self, objective: Objective, params: Mapping[str, Any]) -> TrialResult:
        """Run one trial with a seed that the search did not use."""
        trial = Trial(params, 2**31 - 1 - self.settings.seed % 2**30)
        return TrialRunner(self.work, objective, self.settings.timeout).run([trial])[0]

    def summarize_trials(
        self, trials: pd.DataFrame, best: pd.Series, final_score: FinalScore, metric: str, sign: int, space: Space
    ) -> Outcome:
        states = ("complete", "pruned", "failed", "timeout")
        state_counts = {state: int((trials["state"] == state).sum()) for state in states}
        best_params = convert_to_json(best["params"])
        summary = {
            "best_score": final_score.value if math.isfinite(final_score.value) else None,
            "best_params": best_params,
            "best_trial": int(best["trial"]),
            "search_score": float(best["score"]),
            "metric": metric,
            "higher_is_better": sign > 0,
            "trials": state_counts,
            "log_scale": [name for name, dimension in space.items() if dimension.log],
        }
        assignments = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in best_params.items()
        )
        verdict = (
            f"The best of {len(trials):,} trials has {final_score.description} ({best['score']:.4g} in the search): "
            f"{assignments}."
        )
        if failure_count := state_counts["failed"] + state_counts["timeout"]:
            verdict += f" {failure_count:,} trials failed or timed out."
        table = build_trial_table(trials, space)
        tables = {"trials": table, "importance": compute_parameter_importance(table, list(space))}
        return self.create_outcome(verdict, summary, tables)
