import html
import json
import sys
from importlib import import_module
from pathlib import Path

import pytest

from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.campaign import provenance
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.formatting import format_preview, format_status
from lhcml_dist.campaign.history import History
from lhcml_dist.campaign.status import read_status
from lhcml_dist.runtime import libraries
from lhcml_dist.studies.base import find_study
from tests.support.campaigns import (
    CLASSIFIER,
    FAST_TUBES,
    get_due_partitions,
    get_outdated_partitions,
    write_campaign,
    write_run,
)


def raise_study_version(monkeypatch, name):
    study_class = type(find_study(name))
    reason = f"study {study_class.version} -> 99"
    monkeypatch.setattr(study_class, "version", 99)
    return reason


def read_fit_number(file, stage):
    return load_campaign(file).history.read_version()["stages"][stage]["frozen"]["number"]


def test_a_new_algorithm_version_is_reported_and_recomputed_on_request(tubes_file, monkeypatch):
    assert get_outdated_partitions(run_campaign(tubes_file)) == {}
    reason = raise_study_version(monkeypatch, "nplm")
    expected = {("tubes", reason): ["run 0", "run 1"]}
    status = read_status(load_campaign(tubes_file).history, check_versions=True)
    assert get_outdated_partitions(status) == expected
    assert f"outdated: 2 ({reason}): run 0, run 1" in format_status(status)
    assert f"outdated: 2 ({reason})" in format_preview(run_campaign(tubes_file, dry_run=True))
    outcome = run_campaign(tubes_file)
    assert (outcome["published"], outcome["status"], get_outdated_partitions(outcome)) == (False, 0, expected)
    assert reason in html.unescape(Path("results/report.html").read_text())
    write_run(2)
    assert get_outdated_partitions(run_campaign(tubes_file)) == expected
    assert len(open_campaign(tubes_file).table("tubes", "tests")) == 3
    assert get_due_partitions(tubes_file, outdated=True) == expected
    assert get_outdated_partitions(run_campaign(tubes_file, outdated=True, runs="0")) == {("tubes", reason): ["run 1"]}
    outcome = run_campaign(tubes_file, outdated=True)
    assert (get_outdated_partitions(outcome), outcome["findings"]) == ({}, [])
    assert read_fit_number(tubes_file, "tubes") == 1  # a copy of the reference is never outdated
    assert not run_campaign(tubes_file, outdated=True)["published"]


def test_an_outdated_fit_is_replaced_only_on_request(file, monkeypatch):
    run_campaign(file)
    reason = raise_study_version(monkeypatch, "obsbox")
    expected = {("triggers", f"frozen fit: {reason}"): [f"fill {fill}" for fill in range(7000, 7004)]}
    assert get_outdated_partitions(run_campaign(file)) == expected
    outcome = run_campaign(file, outdated=True, fills="7000")
    assert "outdated fit is kept" in outcome["stages"]["triggers"]["notes"][0]
    assert (read_fit_number(file, "triggers"), get_outdated_partitions(outcome)) == (1, expected)
    assert list(get_due_partitions(file, outdated=True)) == [("triggers", "it is fitted again")]
    assert get_outdated_partitions(run_campaign(file, outdated=True)) == {}
    assert (read_fit_number(file, "triggers"), read_fit_number(file, "tubes")) == (3, 1)


@pytest.mark.parametrize("model", ["lr", "sklearn.linear_model.Ridge", "mine.py:Model"])
def test_a_library_upgrade_outdates_only_the_stages_that_use_it(tubes_file, monkeypatch, model):
    Path("mine.py").write_text("from sklearn.linear_model import Ridge\nclass Model(Ridge): ...\n")
    run_campaign(write_campaign(stages={"tubes": FAST_TUBES, "whole": CLASSIFIER | {"models": model}}))
    read_version, old_version = libraries._read_installed_version, libraries.get_library_version("sklearn")
    monkeypatch.setattr(
        libraries, "_read_installed_version", lambda name: "99" if name == "sklearn" else read_version(name)
    )
    monkeypatch.setattr("sklearn.__version__", "99")
    outcome = run_campaign(tubes_file)
    assert not outcome["published"]
    assert get_outdated_partitions(outcome) == {("whole", f"scikit-learn {old_version} -> 99"): ["all"]}
    outcome = run_campaign(tubes_file, outdated=True)
    assert outcome["stages"]["whole"]["units"]["computed"] > 0
    assert "units" not in outcome["stages"]["tubes"]
    assert get_outdated_partitions(outcome) == {}


def test_an_idle_run_reads_no_result_and_imports_no_task(monkeypatch):
    write_run(0)
    file = write_campaign(stages={"whole": CLASSIFIER})
    run_campaign(file)
    (summary_file,) = Path("results/results/whole").glob("*/summary.json")
    task_names = [name for name in json.loads(summary_file.read_text())["algorithm_versions"] if ":" in name]
    task_modules = {import_module(name.partition(":")[0]).__name__ for name in task_names}
    read_paths, checked_names, read_json = [], [], History.read_json
    monkeypatch.setattr(History, "read_json", lambda self, path: read_paths.append(path) or read_json(self, path))
    monkeypatch.setattr(provenance, "list_outdated", lambda study, versions: checked_names.extend(versions) or [])
    other_modules = {name: module for name, module in sys.modules.items() if name not in task_modules}
    monkeypatch.setattr(provenance, "sys", type("Interpreter", (), {"modules": other_modules}))
    assert not run_campaign(file)["published"]
    assert task_names
    assert not set(task_names) & set(checked_names)
    assert not [path for path in read_paths if path.startswith("results/")]
