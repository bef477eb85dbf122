"""Training of the spike classifier: feature selection, hyperparameter search, model comparison and a holdout test."""

from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.learn.tabular.scores import compute_recall_threshold
from lhcml_dist.learn.traces import spikes
from lhcml_dist.model_selection import feature_selection, search
from lhcml_dist.model_selection.binary import make_binary_problem, summarize_predictions
from lhcml_dist.model_selection.comparison import compare_models
from lhcml_dist.model_selection.problem import Problem
from lhcml_dist.model_selection.saved_model import Model, refit_pipelines
from lhcml_dist.model_selection.settings import DEFAULT_MODELS, ENSEMBLE
from lhcml_dist.model_selection.space import get_default_space, parse_space
from lhcml_dist.model_selection.validation import cross_validate

_TUNING_FOLD_COUNT = 4
# Precision is maximized by accepting almost nothing, so features and hyperparameters are chosen by a ranking metric.
_TUNING_METRIC = "roc_auc"


def compute_model_input(features: np.ndarray, model: Model) -> np.ndarray:
    """Scale and select the columns of `features` as in the training of `model`."""
    x = features if model.about["method"] == "paper" else spikes.apply_log_scale(features)
    return x[:, [spikes.FEATURES.index(name) for name in model.encoding.columns]]


def build_problem(features: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, method: str) -> Problem:
    """Return the labelled stops, with those features of `method` that have any finite value."""
    x = features if method == "paper" else spikes.apply_log_scale(features)
    feature_count = len(spikes.PAPER_FEATURES if method == "paper" else spikes.FEATURES)
    columns = [index for index in range(feature_count) if np.isfinite(features[:, index]).any()]
    return make_binary_problem(x, labels, spikes.FEATURES, ["other", "spike"], groups).select_subset(columns=columns)


def train_ensemble(
    work: Work,
    problem: Problem,
    notes: list[str],
    *,
    method: str,
    recall: float,
    trial_count: int,
    fold_count: int,
    repeat_count: int,
    holdout_fraction: float,
    seed: int,
) -> tuple[Model, dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the fitted ensemble, with its summary fields and tables. The holdout set is used only for scoring."""
    is_paper = method == "paper"
    training, holdout = map(problem.select_subset, problem.split_holdout(holdout_fraction, seed, "precision"))
    repeats = training.draw_folds(fold_count, repeat_count, seed, "precision", notes)
    (tuning_folds,) = training.draw_folds(_TUNING_FOLD_COUNT, 1, seed + 2, _TUNING_METRIC)

    recipes = {name: Recipe(name) for name in DEFAULT_MODELS}
    tables = {
        "spearman": feature_selection.compute_rank_correlations(training),
        "importance": feature_selection.compute_importance(work, training, recipes, tuning_folds, seed, _TUNING_METRIC),
    }
    if not is_paper:
        training.check_recall_confidence(recall, notes)
        steps = feature_selection.select_features(work, training, recipes["gb"], tuning_folds, seed, _TUNING_METRIC)
        selected_names = steps["feature"][: steps["score"].argmax() + 1]
        tables["selection"] = steps.assign(kept=steps["step"] <= len(selected_names))
        columns = [training.encoding.columns.index(name) for name in selected_names]
        training, holdout = training.select_subset(columns=columns), holdout.select_subset(columns=columns)
    if trial_count:
        strategy = search.SearchStrategy("tpe", trial_count, seed)
        for name in DEFAULT_MODELS:
            space = parse_space(get_default_space(name, 2), {})
            recipes[name] = search.tune_recipe(
                work, training, recipes[name], tuning_folds, _TUNING_METRIC, space, strategy
            )

    validation = cross_validate(work, training, recipes, repeats, seed, "precision", DEFAULT_MODELS)
    tables |= {"scores": validation.scores, **compare_models(validation, "precision", is_paper)}
    threshold = None
    if not is_paper:
        threshold = compute_recall_threshold(training.data.y, validation.out_of_fold_scores[ENSEMBLE], recall)
    pipelines = refit_pipelines(work, training, list(recipes.values()), seed)
    model = Model(pipelines, training.encoding, threshold, {"study": "collimator", "method": method})

    prediction, y = model.predict_matrix(holdout.data.x), holdout.data.y
    scores = prediction["probabilities"][:, 1]
    tables["holdout"] = pd.DataFrame({"label": y, "score": scores, "spike": prediction["labels"] == 1})
    summary = {
        **summarize_predictions(y, prediction["labels"], scores, recall),
        "features": training.encoding.columns,
        "params": {name: dict(recipe.params) for name, recipe in recipes.items()},
    }
    return model, summary, tables
