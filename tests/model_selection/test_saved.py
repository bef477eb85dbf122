"""Prediction with a saved model."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer

import lhcml_dist
from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import read_table
from tests.support.model_selection import make_table, run_sweep


@pytest.mark.parametrize("model", ["lr", "nn", "svm", "dt", "rf", "gb", "knn", "lightgbm.LGBMClassifier"])
def test_the_saved_model_predicts_new_rows(model):
    frame = make_table(900).assign(mode=["a", "b", "c"] * 300)
    frame["label"] = frame["label"].map({0: "no", 1: "yes"})
    space = {"num_leaves": [4, 8], "verbose": -1} if "." in model else None
    run_sweep(data=frame[:600], label="label", model=model, trials=1, folds=2, space=space)
    new_rows = frame[600:].replace({"c": "unseen"}).drop(columns="label").rename(columns=str.upper).iloc[:, ::-1]
    predictions = lhcml_dist.load_model("out").predict(new_rows)
    assert (predictions["prediction"].to_numpy() == frame["label"][600:]).mean() > 0.7
    np.testing.assert_allclose(predictions["p_no"] + predictions["p_yes"], 1)


def test_predict_from_the_command_line(lhcml):
    frame = make_table()
    frame.assign(label=frame["label"].map({0: "=1+1", 1: "ok"})).to_csv("table.csv", index=False)
    run_sweep(data="table.csv", label="label", model="lr", trials=1)
    predictions = pd.read_csv(io.StringIO(lhcml("predict", "out", "table.csv").stdout))
    assert set(predictions["prediction"]) == {"'=1+1", "ok"}


def test_an_untrusted_function_in_a_skops_file_is_rejected():
    skops.io.dump({"pipelines": [FunctionTransformer(os.system)]}, "model.skops")
    with pytest.raises(lhcml_dist.InputError, match="could run code"):
        lhcml_dist.load_model(".")


def test_categories_that_look_like_numbers_are_recognised():
    frame = pd.DataFrame({"k": ["01", "02", "L", "R", "C"] * 30, "label": ["s", "b", "b", "b", "b"] * 30})
    run_sweep(data=frame, label="label", model="dt", trials=1, space={"max_depth": [3]})
    Path("new.csv").write_text("k,other\n01,0\n02,0\n,0\n")
    assert lhcml_dist.load_model("out").predict("new.csv")["prediction"].tolist() == ["s", "b", "b"]


def test_predict_reports_the_readers_notes():
    run_sweep(data=make_table(), label="label", model="lr", trials=1)
    Path("new.csv").write_text("Exported by the logger\n" + make_table().to_csv(index=False))
    expected = read_table(Source("new.csv", Path("new.csv"))).notes
    model, notes = lhcml_dist.load_model("out"), []
    model.predict("new.csv", notes)
    assert notes == expected != []
    with pytest.warns(UserWarning, match="new.csv"):
        model.predict("new.csv")
