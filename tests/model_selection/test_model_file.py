"""The current model format: its schema, its round trip, and its errors."""

import json
import zipfile
from dataclasses import fields
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.learn.tabular.models import Dataset, Recipe, fit_pipelines
from lhcml_dist.model_selection.encoding import Encoding
from lhcml_dist.model_selection.model_file import KINDS
from lhcml_dist.model_selection.saved_model import Model
from lhcml_dist.model_selection.settings import BUILT_IN_MODELS
from tests.conftest import ROOT

SCHEMA = json.loads((ROOT / "storage/schemas/model.schema.json").read_text())
PATH = Path("model.npz")


def save_ensemble(rng, recipes, class_count=2):
    x = np.column_stack([rng.normal(size=(60, 2)), rng.integers(3, size=60)])
    y = np.arange(60) % class_count if class_count else x.sum(1)
    x[::5, 0] = np.nan
    pipelines = [fit_pipelines(recipe, [Dataset(x, y, class_count, (2,))], [0])[0] for recipe in recipes]
    model = Model(pipelines, Encoding(["a", "b", "mode"], list(range(class_count)), {"mode": ["x", "y", "z"]}))
    model.save(PATH)
    return model, x


def read_header(path):
    with np.load(path, allow_pickle=False) as arrays:
        return arrays["header"].item()


def test_the_schema_has_the_fields_of_every_kind():
    for name, kind in KINDS.items():
        assert SCHEMA["$defs"][name]["required"] == ["kind", *(field.name for field in fields(kind))]


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_built_in_models_are_stored_without_class_paths(rng, class_count):
    recipes = [*map(Recipe, BUILT_IN_MODELS), Recipe("knn", {"p": np.inf}, components=2)]
    model, x = save_ensemble(rng, recipes, class_count)
    header = read_header(PATH)
    jsonschema.validate(json.loads(header), SCHEMA)
    assert not any(text in header for text in ("sklearn", "skops", "lhcml_dist.", "numpy"))
    np.testing.assert_equal(lhcml_dist.load_model(PATH).predict_matrix(x), model.predict_matrix(x))


def test_a_users_estimator_needs_trust(rng, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("custom_model.py").write_text("from sklearn.naive_bayes import GaussianNB\nclass Bayes(GaussianNB): pass\n")
    table = pd.DataFrame({"x": rng.normal(size=60) + np.arange(60) % 2 * 20, "label": np.arange(60) % 2})
    settings = {"model": "custom_model.py:Bayes", "space": {"var_smoothing": 1e-9}, "trials": 1, "folds": 2}
    lhcml_dist.run("sweep", "out", data=table, label="label", report=False, workers=0, **settings)
    jsonschema.validate(json.loads(read_header("out/model.npz")), SCHEMA)
    with pytest.raises(lhcml_dist.InputError, match=r"custom_model\.Bayes, which could run code"):
        lhcml_dist.load_model("out")
    assert lhcml_dist.load_model("out", ["custom_model"]).predict(table)["prediction"].equals(table["label"])


def test_a_later_format_is_rejected(rng):
    save_ensemble(rng, [Recipe("lr")])
    np.savez(PATH, header=json.dumps(json.loads(read_header(PATH)) | {"format_version": 99}))
    with pytest.raises(lhcml_dist.InputError, match="later release"):
        lhcml_dist.load_model(PATH)


@pytest.mark.parametrize("fault", ["missing", "truncated", "corrupted", "other arrays", "pickled", "other archive"])
def test_an_unreadable_file_is_an_input_error(rng, fault):
    save_ensemble(rng, [Recipe("dt")])
    content = PATH.read_bytes()
    match fault:
        case "missing":
            PATH.unlink()
        case "truncated":
            PATH.write_bytes(content[:-100])
        case "corrupted":
            PATH.write_bytes(content[:100] + bytes(50) + content[150:])
        case "other arrays":
            np.savez(PATH, weights=np.ones(3))
        case "pickled":
            np.savez(PATH, header=np.array([{}]))
        case "other archive":
            with zipfile.ZipFile(PATH, "w") as archive:
                archive.writestr("header", "text")
    with pytest.raises(lhcml_dist.InputError, match="Cannot load a model"):
        lhcml_dist.load_model(".")
