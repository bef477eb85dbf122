"""A sweep over a model's hyperparameters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lhcml_dist.engines.resources import Resources, choose_device
from lhcml_dist.errors import RunError
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.learn.tabular.splits import Folds
from lhcml_dist.model_selection.fits import FoldFits, score_folds
from lhcml_dist.model_selection.metrics import check_metric_name, resolve_metric
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.recipes import check_missing_values, check_recipe, make_recipe, require_any_valid
from lhcml_dist.model_selection.saved_model import MODEL_FILE_NAME, Model, refit_pipelines
from lhcml_dist.model_selection.search import apply_params, make_model_objective, select_best_trial
from lhcml_dist.model_selection.space import Space, get_default_space, parse_space, select_fixed_params
from lhcml_dist.model_selection.table_input import find_table_input
from lhcml_dist.studies.base import Outcome, Plan
from lhcml_dist.studies.sweep.run import FinalScore, SweepRun, count_trials
from lhcml_dist.studies.sweep.settings import SweepSettings

_MAX_CHECKED_VALUE_COUNT = 50


def plan_model_sweep(settings: SweepSettings, resources: Resources, declared_inputs: Sequence[Source]) -> Plan:
    table_input = find_table_input(settings)
    table_input.check_headers()
    check_metric_name(settings.metric, *table_input.possible_class_counts)
    recipe = _make_base_recipe(settings, declared_inputs)

    def check_space(class_count: int) -> None:
        count_trials(_parse_model_space(settings.space, recipe, class_count), settings.sampler, settings.trials)

    require_any_valid(check_space, table_input.possible_class_counts)
    if settings.device == "cuda":
        choose_device("cuda", resources)
    needs = table_input.estimate_needs(settings.requested_gpus if recipe.device == "cuda" else 0)
    code = [recipe.code.fingerprint] if recipe.code else []
    return ModelSweep.create_sweep_plan(
        settings, resources, {"data": table_input.sources}, declared_inputs, needs, code
    )


class ModelSweep(SweepRun):
    def execute(self) -> Outcome:
        settings, seed = self.settings, self.settings.seed
        problem = find_table_input(settings, self.inputs["data"]).read_problem(self.notes)
        metric, recipe = (
            resolve_metric(settings.metric, problem.data),
            _make_base_recipe(settings, self.declared_inputs),
        )
        space = _parse_model_space(settings.space, recipe, problem.data.class_count)
        check_missing_values("model", recipe, problem.data)
        search_rows, holdout_rows = problem.split_holdout(settings.holdout, seed, metric)
        search_problem = problem.select_subset(search_rows)
        (folds,) = search_problem.draw_folds(settings.folds, 1, seed, metric, self.notes)
        objective = make_model_objective(search_problem, recipe, folds, metric, seed)
        trials = self.run_trials(objective, space, has_steps=True)
        best = select_best_trial(trials, objective.sign)
        best_recipe = apply_params(recipe, best["params"])
        final_score = self._score_on_holdout(problem, best_recipe, holdout_rows, metric)
        self._save_model(problem, best_recipe)
        return self.summarize_trials(trials, best, final_score, metric, objective.sign, space)

    def _score_on_holdout(self, problem: Problem, recipe: Recipe, holdout_rows: np.ndarray, metric: str) -> FinalScore:
        fold_by_row = np.full(len(problem.data.y), -1)
        fold_by_row[holdout_rows] = 0
        fits = FoldFits(recipe, self.settings.seed, Folds(fold_by_row, False), range(1))
        unit = fits.create_unit(score_folds, problem, metric)
        score = float(self.work.compute("Held-out rows", [unit])[unit.key]["test"][0])
        quantity = f"{metric} {score:.4g}" if math.isfinite(score) else f"an undefined {metric}"
        return FinalScore(score, f"{quantity} on {len(holdout_rows):,} rows that the search never saw")

    def _save_model(self, problem: Problem, recipe: Recipe) -> None:
        try:
            pipelines = refit_pipelines(self.work, problem, [recipe], self.settings.seed)
        except RunError as error:  # not every estimator can be stored without a pickle
            self.notes.append(f"the winner could not be saved. {error}")
        else:
            Model(pipelines, problem.encoding, about={"study": "sweep"}).save(self.directory / MODEL_FILE_NAME)


def _make_base_recipe(settings: SweepSettings, declared_inputs: Sequence[Source]) -> Recipe:
    fixed_params = select_fixed_params(settings.space or {})
    return make_recipe(
        "model", settings.model, fixed_params, settings.scale, settings.device == "cuda", declared_inputs
    )


def _parse_model_space(entries: dict[str, object] | None, recipe: Recipe, class_count: int) -> Space:
    """Parse and check the setting `space`. A dimension needs one valid value; others only fail their trials."""
    entries = entries or get_default_space(recipe.name, class_count)
    check_recipe("model", recipe, class_count)
    space = parse_space(entries, check_recipe("space", recipe, class_count, list(entries)))
    for name, dimension in space.items():
        values = dimension.list_grid_values()[:_MAX_CHECKED_VALUE_COUNT]
        variants = (replace(recipe, params={**recipe.params, name: value}) for value in values)
        require_any_valid(partial(check_recipe, "space", class_count=class_count), variants)
    return space
