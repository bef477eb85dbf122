"""The cache key and the resources of a fit follow its model."""

from pathlib import Path

import numpy as np
import pytest

from lhcml_dist.learn.tabular.models import Dataset
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.fits import ModelFit
from lhcml_dist.model_selection.problem import Problem, build_data
from lhcml_dist.model_selection.recipes import make_recipe
from lhcml_dist.model_selection.saved_model import fit_all_rows
from lhcml_dist.model_selection.validation import predict_folds
from tests.support.model_selection import make_table, run_cv, simulate_upgrade

MODELS = ["dt", "nn", "gb", "lightgbm.LGBMClassifier"]
FACTORY = """
from pathlib import Path
from sklearn.tree import DecisionTreeClassifier
import tree_settings

def make():
    return DecisionTreeClassifier(max_depth={} + tree_settings.DEPTH + int(Path("depth.txt").read_text()))
"""


def create_units(use_gpu=False):
    problem = Problem(Dataset(np.eye(2), np.arange(2), 2), Encoding(["a", "b"], [0, 1]))
    recipes = {model: make_recipe("models", model, {}, "auto", use_gpu) for model in MODELS}
    return {model: ModelFit(recipe, 0).create_unit(fit_all_rows, problem) for model, recipe in recipes.items()}


@pytest.mark.parametrize(
    ("library", "expected"), [("torch", ["nn"]), ("lightgbm", ["gb", "lightgbm.LGBMClassifier"]), ("sklearn", MODELS)]
)
def test_a_library_upgrade_invalidates_only_the_models_that_use_it(library, expected):
    before = create_units()
    with simulate_upgrade(library):
        after = create_units()
    assert [model for model in MODELS if before[model].key != after[model].key] == expected


def test_only_networks_and_user_code_need_a_gpu_and_the_device_is_not_in_the_key():
    on_cpu, on_gpu = create_units(), create_units(use_gpu=True)
    assert [model for model in MODELS if on_gpu[model].needs_gpu] == ["nn", "lightgbm.LGBMClassifier"]
    assert not any(unit.needs_gpu for unit in on_cpu.values())
    assert all(on_cpu[model].key == on_gpu[model].key for model in MODELS)


@pytest.mark.parametrize("changed_task", [build_data, predict_folds], ids=lambda task: task.name)
def test_a_new_algorithm_version_invalidates_the_fits(monkeypatch, changed_task):
    run_cv(make_table(), models="dt")
    monkeypatch.setattr(changed_task, "version", changed_task.version + 1)
    assert run_cv(make_table(), models="dt").summary["units"]["reused"] == 0


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("factory.py", FACTORY.format(4)), ("tree_settings.py", "DEPTH = 3"), ("depth.txt", "3")],
    ids=["source", "imported module", "data file"],
)
def test_a_users_estimator_is_refitted_when_a_dependency_changes(file_name, content):
    Path("factory.py").write_text(FACTORY.format(1))
    Path("tree_settings.py").write_text("DEPTH = 0")
    Path("depth.txt").write_text("0")
    shallow_score = run_cv(make_table(), models="factory.py:make").summary["best_score"]
    assert run_cv(make_table(), models="factory.make").summary["best_score"] == shallow_score
    assert run_cv(make_table(), models="factory.py:make").summary["units"]["computed"] == 0
    Path(file_name).write_text(content)
    resumed, fresh = (run_cv(make_table(), out, models="factory.py:make").summary for out in ("out", "fresh"))
    assert resumed["best_score"] == fresh["best_score"] != shallow_score
