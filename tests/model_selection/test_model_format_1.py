"""Format-1 models predict what they did under scikit-learn 1.9.1. See fixtures/format_1/generate.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.learn.tabular.imported import ImportedEstimator
from tests.conftest import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
SAMPLES = ROOT / "storage" / "samples" / "v1"
EXPECTED = json.loads((FIXTURES / "predictions.json").read_text())


def get_model_path(name):
    is_sample = name.startswith("sample-")
    return SAMPLES / name.removeprefix("sample-") / "results" if is_sample else FIXTURES / f"{name}.skops"


def assert_recorded_predictions(model, name):
    with np.load(FIXTURES / "features.npz") as matrices:
        predictions = model.predict(matrices.get(name, FIXTURES / "table.csv")).drop(columns=["file", "row"])
    pd.testing.assert_frame_equal(predictions, pd.DataFrame(EXPECTED[name]), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", EXPECTED)
def test_predictions_equal_the_recorded_ones_before_and_after_saving(name):
    model = lhcml_dist.load_model(get_model_path(name))
    assert_recorded_predictions(model, name)
    assert any(isinstance(pipeline.predictor, ImportedEstimator) for pipeline in model.pipelines) == (
        name == "imported-lightgbm"
    )
    model.save(Path("model.npz"))
    reloaded = lhcml_dist.load_model(".")
    assert_recorded_predictions(reloaded, name)
    assert (reloaded.encoding, reloaded.threshold, reloaded.about) == (model.encoding, model.threshold, model.about)


def test_a_rerun_moves_the_format_1_model_to_previous():
    settings = {"data": FIXTURES / "table.csv", "label": "c", "columns": "a", "model": "lr", "trials": 1, "workers": 0}
    lhcml_dist.run("sweep", "out", report=False, **settings)
    manifest = Path("out/manifest.json")
    manifest.write_text(manifest.read_text().replace("model.npz", "model.skops"))
    Path("out/model.npz").unlink()
    shutil.copy(FIXTURES / "dt-binary.skops", "out/model.skops")
    assert lhcml_dist.run("sweep", "out", report=False, **settings).summary["units"]["computed"] == 0
    assert lhcml_dist.load_model("out").encoding.columns == ["a"]
    assert_recorded_predictions(lhcml_dist.load_model("out/previous/1"), "dt-binary")
