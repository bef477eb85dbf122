"""The models that a cv job compares."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.learn.tabular.models import Recipe
from lhcml_dist.model_selection.recipes import make_recipe
from lhcml_dist.model_selection.settings import DEFAULT_MODELS, ENSEMBLE


def make_recipes(
    models: Sequence[Any], params: Mapping[str, Mapping[str, Any]], scale: str, use_gpu: bool
) -> dict[str, Recipe]:
    """Return the models to fit, by their names in the result tables. The ensemble itself needs no fit."""
    fitted_models = [model for model in models if str(model).lower() != ENSEMBLE]
    if has_ensemble(models) and len(fitted_models) < 2:
        fitted_models += [name for name in DEFAULT_MODELS if name not in fitted_models]
    recipes, unused_keys = dict[str, Recipe](), set(params)
    for model in fitted_models:
        params_key = next((alias for alias in _list_aliases(model) if alias in params), "")
        unused_keys.discard(params_key)
        recipe = make_recipe("models", model, params.get(params_key, {}), scale, use_gpu)
        name = recipe.name.rpartition("/")[2]
        recipes[f"{name} {len(recipes) + 1}" if name in recipes else name] = recipe
    if unused_keys:
        key = min(unused_keys)
        raise InputError(f"params: '{key}' is not among the models. {suggest_choice(key, recipes)}")
    return recipes


def has_ensemble(models: Sequence[Any]) -> bool:
    return any(str(model).lower() == ENSEMBLE for model in models)


def _list_aliases(model: Any) -> list[str]:
    """List the keys under which `params` may refer to `model`."""
    text = str(model)
    object_name = getattr(model, "__name__", type(model).__name__)
    return [text, text.lower(), text.rpartition("/")[2], re.split("[.:]", text)[-1], object_name]
