"""Sweeps over a user's function: samplers, failures and cache invalidation."""

import functools
import json
import math
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist.batch import file_transfer
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.runner import prepare_local_job
from lhcml_dist.store.files import encode_json
from tests.support.model_selection import get_trials_without_timing, make_table, run_sweep

CONVEX_SPACE = {"x": {"low": -5.0, "high": 5.0}, "n": {"low": 1, "high": 100, "log": True}, "kind": ["a", ["b", 2]]}
SINGLE_TRIAL = {"space": {"x": [1]}, "trials": 1}
FAULTY_OBJECTIVE = """
import os, re
def compute_loss(x):
    if os.path.exists({marker!r}): return x
    if x == 1: raise KeyError("no")
    if x == 2: re.match("(a+)+$", "a" * 99 + "b")
    if x == 3: os.kill(os.getpid(), 9)
    return float("nan") if x == 4 else x
"""


def compute_convex_loss(x, n, kind):
    return (x - 1) ** 2 + np.log(n / 10) ** 2 + (kind == "a")


def test_tpe_finds_the_minimum_with_a_truncated_history():
    summary, _ = run_sweep(objective=compute_convex_loss, space=CONVEX_SPACE, trials=340, report=True)
    assert summary["best_score"] < 0.02
    assert summary["best_params"] == {"x": pytest.approx(1, abs=0.15), "n": 10, "kind": ["b", 2]}


def test_a_grid_is_complete_and_parameters_can_be_passed_as_a_dict():
    space = {"a": [1, 2, 3], "b": {"low": 1.0, "high": 100.0, "log": True, "steps": 3}, "c": "fixed"}
    settings = {"space": space, "sampler": "grid", "direction": "maximize"}
    summary, tables = run_sweep(objective=lambda params: params["a"] * params["b"], **settings)
    assert sorted(tables["trials"]["score"]) == pytest.approx([1, 2, 3, 10, 20, 30, 100, 200, 300])
    assert summary["best_params"] == {"a": 3, "b": 100, "c": "fixed"}
    assert tables["importance"]["parameter"].tolist() == ["b", "a", "c"]


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe"])
@pytest.mark.parametrize("log", [False, True])
def test_integers_stay_within_fractional_bounds(sampler, log):
    space = {"count": {"low": 1.4, "high": 4.6, "type": "int", "log": log}}
    summary, tables = run_sweep(objective=lambda count: abs(count - 10), space=space, sampler=sampler, trials=30)
    assert set(tables["trials"]["param_count"]) == {2, 3, 4}
    assert summary["best_params"] == {"count": 4}


def test_an_infinite_best_choice_is_stored_as_standard_json():
    run_sweep(objective=lambda clip: 1 / clip, space={"clip": [1, 10, math.inf]}, sampler="grid", report=True)
    summary = json.loads(Path("out/summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["best_params"], summary["best_score"]) == ({"clip": math.inf}, 0)


def test_json_encoding_replaces_non_finite_numbers_but_not_text():
    text = 'NaN \\" Infinity \\'
    encoded = encode_json({text: [text, math.nan, -math.inf, np.float64("inf")]})
    assert json.loads(encoded, parse_constant=pytest.fail) == {text: [text, None, -math.inf, math.inf]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": compute_convex_loss, "space": {"x": [1], "n": [1], "kinds": [1]}}, "does not fit compute_"),
        ({"objective": "missing.py:f", "space": {"x": [1]}}, "cannot import"),
        ({"objective": lambda lr=1: lr, "space": {"lrr": [1]}}, "Did you mean 'lr'"),
        ({"objective": abs, "inputs": "missing.h5", **SINGLE_TRIAL}, "inputs: .*missing.h5 does not exist"),
        ({"objective": abs, "inputs": np.eye(2), **SINGLE_TRIAL}, "not data in memory"),
        ({"data": make_table(), "label": "label"}, "either model"),
    ],
)
def test_invalid_settings_are_rejected_and_leave_no_run_directory(settings, message):
    with pytest.raises(lhcml_dist.InputError, match=message):
        run_sweep(**settings)
    assert not Path("out").exists()


@pytest.mark.ray
def test_failures_in_workers_are_recorded_and_retried_by_the_next_run(tmp_path):
    Path("jobs").mkdir()
    Path("jobs/faulty.py").write_text(FAULTY_OBJECTIVE.format(marker=str(tmp_path / "fixed")))
    job = {"study": "sweep", "objective": "faulty.py:compute_loss", "space": {"x": [1, 2, 3, 4, 5, 6]}, "timeout": 2}
    Path("jobs/job.yaml").write_text(json.dumps(job | {"sampler": "grid"}))
    summary, tables = lhcml_dist.run("jobs/job.yaml", "out")
    assert tables["trials"]["state"].tolist() == ["failed", "timeout", "failed", "failed", "complete", "complete"]
    assert (summary["best_score"], summary["engine"]) == (5, "ray")
    assert "KeyError" in Path("out/report.html").read_text()
    Path("fixed").touch()  # a check for existence is not a read, so it invalidates nothing
    summary, tables = lhcml_dist.run("jobs/job.yaml", "out", timeout=None, workers=0, report=False)
    assert tables["trials"]["score"].tolist() == [1, 2, 3, 4, 5, 6]
    assert summary["units"]["reused"] == 2


def test_a_sweep_resumed_after_io_errors_equals_a_fresh_one(monkeypatch):
    Path("flaky.py").write_text(
        "import os\n"
        "def compute_loss(x):\n"
        "    if x < 0 and os.environ['IS_DISK_FAILING']: raise OSError(5, 'Input/output error')\n"
        "    yield from (abs(x + 1) + 1, abs(x + 1))\n"
    )
    settings = {"objective": "flaky.py:compute_loss", "space": {"x": {"low": -3.0, "high": 3.0}}, "trials": 20}
    monkeypatch.setenv("IS_DISK_FAILING", "yes")
    assert run_sweep(**settings).summary["trials"]["failed"] > 0
    monkeypatch.setenv("IS_DISK_FAILING", "")
    resumed, fresh = run_sweep(**settings), run_sweep("fresh", **settings)
    assert resumed.summary["trials"]["failed"] == 0 < resumed.summary["units"]["reused"]
    pd.testing.assert_frame_equal(get_trials_without_timing(resumed), get_trials_without_timing(fresh))


def test_an_edited_objective_is_recomputed(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("kit").mkdir()
    for offset in (100, 2000):
        Path("kit/loss.py").write_text(f"def f(x):\n    return x + {offset}")
        assert run_sweep(objective="kit.loss:f", **SINGLE_TRIAL).summary["best_score"] == offset + 1
        in_memory = functools.partial(sys.modules["kit.loss"].f)
        assert run_sweep(objective=in_memory, **SINGLE_TRIAL).summary["best_score"] == offset + 1


@pytest.mark.parametrize(
    ("source", "file_name", "template"),
    [
        ("from loss_offset import OFFSET\ndef f(x): return x + OFFSET", "loss_offset.py", "OFFSET = {}"),
        ("import numpy\ndef f(x): return x + numpy.loadtxt('offset.txt')", "offset.txt", "{}"),
        ("import numpy\nOFFSET = numpy.loadtxt('offset.txt')\ndef f(x): return x + OFFSET", "offset.txt", "{}"),
    ],
    ids=["imported module", "file read in a trial", "file read on import"],
)
def test_an_objective_is_recomputed_when_a_dependency_changes(source, file_name, template):
    Path("dependent.py").write_text(source)
    for offset in (100, 200):
        Path(file_name).write_text(template.format(offset))
        summary = run_sweep(objective="dependent.py:f", **SINGLE_TRIAL).summary
        assert summary["search_score"] == summary["best_score"] == offset + 1
        assert run_sweep(objective="dependent.py:f", **SINGLE_TRIAL).summary["units"]["computed"] == 0


@pytest.mark.parametrize("body", ["def f(x): return x + read()", "OFFSET = read()\ndef f(x): return x + OFFSET"])
def test_inputs_declares_the_files_that_compiled_code_reads(body):
    reader = "import h5py\ndef read():\n    with h5py.File('data/offset.h5') as file: return file['offset'][()]\n"
    Path("compiled.py").write_text(reader + body)
    Path("data").mkdir()
    settings = {"objective": "compiled.py:f", "inputs": "data", **SINGLE_TRIAL}
    for offset in (100, 200):
        with h5py.File("data/offset.h5", "w") as file:
            file["offset"] = offset
        assert run_sweep(**settings).summary["search_score"] == offset + 1
    assert run_sweep(**settings).summary["units"]["computed"] == 0
    path = str(Path("data/offset.h5").absolute())
    assert [entry["path"] for entry in json.loads(Path("out/manifest.json").read_text())["inputs"]["inputs"]] == [path]
    assert path in dict(file_transfer.select_files(prepare_local_job(load_job("sweep", settings))))
