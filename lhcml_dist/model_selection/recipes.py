"""Resolves the model that a setting names, and validates its hyperparameters without fitting it."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import get_tags

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.tabular.constraints import ConstrainedEstimator
from lhcml_dist.learn.tabular.models import Dataset, Recipe
from lhcml_dist.model_selection.declared_inputs import find_code_with_inputs
from lhcml_dist.model_selection.settings import BUILT_IN_MODELS, ENSEMBLE

# Parameters of built-in classifiers that `Recipe` translates, because scikit-learn deprecates them.
_TRANSLATED_DEFAULTS: dict[str, dict[str, Any]] = {"lr": {"C": 1.0}, "svm": {"probability": True}}
_STANDARDISE_BY_SCALE = {"auto": None, "standard": True, "none": False}


def make_recipe(
    key: str, model: Any, params: Mapping[str, Any], scale: str, use_gpu: bool, inputs: Sequence[Source] = ()
) -> Recipe:
    """Resolve a model.

    Parameters
    ----------
    key
        The setting that names it, for error messages.
    model
        A built-in name, an import path, file.py:name, or an estimator.
    params
        Its hyperparameters, which `check_recipe` validates.
    scale
        The setting of that name.
    use_gpu
        Whether the job has GPUs. Only nn and user code outside scikit-learn then get the device cuda.
    inputs
        Files that user code is declared to read.

    Returns
    -------
    Recipe

    Raises
    ------
    InputError
        If there is no such model, or it cannot be imported.
    """
    if isinstance(model, str) and model.lower() in BUILT_IN_MODELS:
        name, code = model.lower(), None
    elif isinstance(model, str) and not {".", ":"} & set(model):
        suggestion = suggest_choice(model, [*BUILT_IN_MODELS, ENSEMBLE])
        raise InputError(f"{key}: there is no model '{model}'. {suggestion} Or give an import path.")
    else:
        code = find_code_with_inputs(key, model, inputs)
        name = code.name
    can_use_gpu = name == "nn" if code is None else not name.startswith("sklearn.")
    return Recipe(name, params, code, _STANDARDISE_BY_SCALE[scale], device="cuda" if use_gpu and can_use_gpu else "cpu")


def check_recipe(key: str, recipe: Recipe, class_count: int, searched_names: Sequence[str] = ()) -> dict[str, Any]:
    """Validate the names and values of `recipe.params`, and `searched_names`. Return the default hyperparameters.

    Raises InputError, prefixed by the setting `key`.
    """
    names = [*recipe.params, *searched_names]
    try:
        defaults = _get_default_params(recipe, class_count, names)
        if unknown := [name for name in names if name not in defaults]:
            suggestion = suggest_choice(unknown[0], defaults)
            raise InputError(f"{key}: {recipe.name} has no parameter '{unknown[0]}'. {suggestion}")
        estimator = recipe.create_estimator(class_count, 0)
        _check_parameter_values(estimator)
        is_other_task = is_regressor(estimator) if class_count else is_classifier(estimator)
        if recipe.code and (not hasattr(estimator, "predict") or is_other_task):
            raise TypeError(f"it is not a {'classifier' if class_count else 'regressor'}, which this label needs")
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{key}: cannot use {recipe.name}: {str(error).rstrip('.')}.") from None
    return defaults


def check_missing_values(key: str, recipe: Recipe, data: Dataset) -> None:
    """Raise InputError if `data` has NaN and `recipe` is a scikit-learn estimator that rejects it."""
    if recipe.code is None:
        return
    estimator = recipe.create_estimator(data.class_count, 0)
    # The tags of a meta-estimator, such as a Pipeline, do not indicate whether it imputes.
    if not _has_scikit_learn_fit(estimator) or any(hasattr(value, "fit") for value in estimator.get_params().values()):
        return
    if not get_tags(estimator).input_tags.allow_nan and np.isnan(data.x).any():
        raise InputError(
            f"{key}: cannot use {recipe.name}: it takes no missing values. Use a built-in model, or a Pipeline that "
            "fills them."
        )


def require_any_valid[Candidate](check: Callable[[Candidate], object], candidates: Iterable[Candidate]) -> None:
    """Return once `check` accepts a candidate. If it accepts none, raise its InputError for the first."""
    errors = []
    for candidate in candidates:
        try:
            check(candidate)
            return
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _get_default_params(recipe: Recipe, class_count: int, requested_names: Sequence[str]) -> dict[str, Any]:
    try:
        defaults = replace(recipe, params={}).create_estimator(class_count, 0).get_params()
    except TypeError:  # it has a required parameter
        defaults = recipe.create_estimator(class_count, 0).get_params()
    if recipe.code is None:
        defaults = {name: value for name, value in defaults.items() if name not in ("class_count", "device")}
        return defaults | (_TRANSLATED_DEFAULTS.get(recipe.name, {}) if class_count else {})
    if recipe.name.startswith(("lightgbm.", "LGBM")):  # it accepts more parameters than it lists
        defaults |= {name: None for name in requested_names if name not in defaults and _is_lightgbm_parameter(name)}
    return defaults


def _has_scikit_learn_fit(estimator: Any) -> bool:
    return str(getattr(estimator.fit, "__module__", "")).startswith("sklearn.")


def _check_parameter_values(estimator: Any) -> None:
    """Raise ValueError for an invalid hyperparameter value.

    scikit-learn has no public validation function, but its `fit` validates the hyperparameters before the data, and
    raises an error that is both a ValueError and a TypeError. So `fit` is called without rows.
    """
    if isinstance(estimator, ConstrainedEstimator):
        estimator.check_parameters()
    elif _has_scikit_learn_fit(estimator):
        try:
            with warnings.catch_warnings(action="ignore"):
                clone(estimator).fit(np.empty((0, 1)), np.empty(0))
        except Exception as error:
            if isinstance(error, ValueError) and isinstance(error, TypeError):
                raise


def _is_lightgbm_parameter(name: str) -> bool:
    """LightGBM has no public list of its parameters and their aliases, but prints a warning for any other name."""
    import lightgbm

    log = io.StringIO()
    with contextlib.redirect_stdout(log), warnings.catch_warnings(action="ignore"):
        lightgbm.Dataset(np.arange(100.0)[:, None], params={name: "", "verbosity": 0}).construct()
    return name.isidentifier() and "Unknown parameter" not in log.getvalue()
