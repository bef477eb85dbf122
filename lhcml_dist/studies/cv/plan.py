"""Plans and executes a cross-validation job."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import Resources, choose_device
from lhcml_dist.errors import InputError
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.model_selection import feature_selection
from lhcml_dist.model_selection.comparison import compare_models, describe_ranking
from lhcml_dist.model_selection.metrics import check_metric_name, resolve_metric
from lhcml_dist.model_selection.recipes import check_missing_values, check_recipe, make_recipe, require_any_valid
from lhcml_dist.model_selection.table_input import find_table_input
from lhcml_dist.model_selection.validation import cross_validate
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.cv.models import has_ensemble, make_recipes
from lhcml_dist.studies.cv.settings import CvSettings

_TABLE_NAMES = ("scores", "models", "comparisons", "spearman", "importance", "selection", "learning")
_MAX_DIAGNOSTIC_FOLD_COUNT = 5


def plan(settings: CvSettings, resources: Resources) -> Plan:
    """Check the models, the metric and the table's headers."""
    table_input = find_table_input(settings)
    table_input.check_headers()
    check_metric_name(settings.metric, *table_input.possible_class_counts)
    recipes, selection_recipe = _make_all_recipes(settings)
    require_any_valid(partial(_check_recipes, recipes, selection_recipe), table_input.possible_class_counts)
    if settings.device == "cuda":
        choose_device("cuda", resources)
    used_recipes = [*recipes.values(), selection_recipe] if settings.selection else list(recipes.values())
    uses_gpu = any(recipe.device == "cuda" for recipe in used_recipes)
    needs = table_input.estimate_needs(settings.requested_gpus if uses_gpu else 0)
    outputs = [f"{name}.parquet" for name in _TABLE_NAMES]
    code = [recipe.code.fingerprint for recipe in used_recipes if recipe.code]
    return CvRun.create_plan(settings, resources, {"data": table_input.sources}, needs, outputs, code)


class CvRun(RunContext[CvSettings]):
    def execute(self) -> Outcome:
        settings = self.settings
        self._load_problem()
        problem, metric = self._problem, self._metric
        repeats = problem.draw_folds(settings.folds, settings.repeats, settings.seed, metric, self.notes)
        ensemble_members = list(self._recipes) if has_ensemble(settings.models) else []
        validation = cross_validate(self.work, problem, self._recipes, repeats, settings.seed, metric, ensemble_members)
        _check_scores_finite(validation.scores, metric)
        tables = {"scores": validation.scores, **compare_models(validation, metric, settings.method == "paper")}
        tables["spearman"] = feature_selection.compute_rank_correlations(problem)
        tables |= self._compute_diagnostics(min(repeats[0].fold_count, _MAX_DIAGNOSTIC_FOLD_COUNT))
        verdict, best = describe_ranking(tables["models"], metric), tables["models"].iloc[0]
        summary: dict[str, Any] = {
            "metric": metric,
            "method": settings.method,
            "best_model": best["model"],
            "best_score": float(best["mean"]),
            "rows": len(problem.data.y),
            "columns": problem.encoding.columns,
            "classes": problem.encoding.classes,
            "repeats": len(repeats),
            "folds": repeats[0].fold_count,
        }
        if settings.selection:
            summary["selected"] = tables["selection"].query("kept")["feature"].tolist()
            verdict += f" Selected features: {', '.join(summary['selected'])}."
        return self.create_outcome(verdict, summary, tables)

    def _load_problem(self) -> None:
        """Read the table, and make the checks that depend on its values."""
        self._problem = find_table_input(self.settings, self.inputs["data"]).read_problem(self.notes)
        data = self._problem.data
        self._metric = resolve_metric(self.settings.metric, data)
        self._recipes, self._selection_recipe = _make_all_recipes(self.settings)
        _check_recipes(self._recipes, self._selection_recipe, data.class_count)
        for recipe in self._recipes.values():
            check_missing_values("models", recipe, data)
        check_missing_values("selection_model", self._selection_recipe, data)
        if self.settings.selection and data.x.shape[1] > feature_selection.MAX_FEATURE_COUNT:
            raise InputError(
                f"selection takes up to {feature_selection.MAX_FEATURE_COUNT} features. Choose some with columns."
            )

    def _compute_diagnostics(self, fold_count: int) -> dict[str, pd.DataFrame]:
        """Return the optional tables, which share one set of folds."""
        settings, work, problem, tables = self.settings, self.work, self._problem, dict[str, pd.DataFrame]()
        if not settings.selection and not settings.learning_curves:
            return tables
        (folds,) = problem.draw_folds(fold_count, 1, settings.seed, self._metric)
        evaluation = folds, settings.seed, self._metric
        if settings.selection:
            tables["importance"] = feature_selection.compute_importance(work, problem, self._recipes, *evaluation)
            tables["selection"] = feature_selection.select_features(work, problem, self._selection_recipe, *evaluation)
        if settings.learning_curves:
            tables["learning"] = feature_selection.compute_learning_curves(work, problem, self._recipes, *evaluation)
        return tables


def _make_all_recipes(settings: CvSettings) -> tuple[dict[str, Recipe], Recipe]:
    """Return the compared models, and the model for forward selection."""
    use_gpu = settings.device == "cuda"
    recipes = make_recipes(settings.models, settings.params, settings.scale, use_gpu)
    if selection_recipe := recipes.get(str(settings.selection_model)):
        return recipes, selection_recipe
    return recipes, make_recipe("selection_model", settings.selection_model, {}, settings.scale, use_gpu)


def _check_recipes(recipes: dict[str, Recipe], selection_recipe: Recipe, class_count: int) -> None:
    for recipe in recipes.values():
        check_recipe("models", recipe, class_count)
    check_recipe("selection_model", selection_recipe, class_count)


def _check_scores_finite(scores: pd.DataFrame, metric: str) -> None:
    """Some scorers, such as likelihood ratios, are undefined for certain predictions, whatever the folds."""
    for model, values in scores.groupby("model", sort=False)[metric]:
        if undefined_count := int((~np.isfinite(values)).sum()):
            raise InputError(
                f"metric: {metric} is undefined for {model} in {undefined_count} of {len(values)} folds, so it has no "
                "mean. Choose another metric, or leave that model out."
            )
