import hashlib
import json
import os
import shutil
from pathlib import Path

from lhcml_dist import open_campaign, run_campaign
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.schedule import Schedule
from lhcml_dist.store.digests import compute_digest
from tests.conftest import ROOT
from tests.support.campaigns import (
    CLASSIFIER,
    TUBES,
    get_due_partitions,
    get_outdated_partitions,
    write_campaign,
    write_night_inputs,
    write_reference,
    write_run,
)


def rewrite_basis(file, stage, change_basis):
    """Publish a version whose dependency record is changed as another release would have written it."""
    history = load_campaign(file).history
    version = history.read_version()
    entry = version["stages"][stage]
    change_basis(entry["basis"])
    recipe = compute_digest(entry["basis"])[:16]
    entry["ledger"] = history.write_ledger(row._replace(recipe=recipe) for row in history.read_ledger(entry).values())
    history.publish_version(json.loads(json.dumps(version | {"version": version["version"] + 1})))


def test_a_format_1_campaign_is_not_recomputed_until_requested(lhcml):
    shutil.copytree(ROOT / "storage/samples/v1/campaign", ".", dirs_exist_ok=True)
    write_reference()
    published = open_campaign("results")
    for run_number in published.inputs("tubes")["partition"].str.removeprefix("run "):
        write_night_inputs(int(run_number))
    for stage in published.stages:
        for row in published.inputs(stage).itertuples():
            assert Path(row.path).stat().st_size == row.size
            os.utime(row.path, ns=(int(row.stamp),) * 2)
    outcome = run_campaign("nightly.yaml")
    assert (outcome["published"], outcome["status"], outcome["units"]["computed"]) == (False, 0, 0)
    assert list(get_outdated_partitions(outcome)) == [
        ("triggers", "frozen fit: made by an earlier release"),
        ("tubes", "made by an earlier release"),
    ]
    output = lhcml("campaign", "run", "nightly.yaml", "--outdated", "--dry-run").stdout
    assert "would do 2 (made by an earlier release)" in output
    outcome = run_campaign("nightly.yaml", outdated=True)
    assert (outcome["version"], outcome["status"], get_outdated_partitions(outcome)) == (3, 0, {})


def test_a_format_1_code_fingerprint_matches_until_an_imported_module_changes():
    write_run(0)
    Path("base_model.py").write_text("from sklearn.linear_model import Ridge as Base\n")
    Path("my_model.py").write_text("from base_model import Base\nclass Model(Base): ...\n")
    file = write_campaign(stages={"whole": CLASSIFIER | {"models": ["my_model.py:Model", "sklearn.svm.SVR"]}})
    assert run_campaign(file)["status"] == 0
    fingerprints = [hashlib.sha256(Path("my_model.py").read_bytes()).hexdigest()[:32], "of another scikit-learn"]
    rewrite_basis(file, "whole", lambda basis: basis.update(code=fingerprints))
    assert not run_campaign(file)["published"]
    Path("base_model.py").write_text("from sklearn.linear_model import Lasso as Base\n")
    assert get_due_partitions(file) == {("whole", "your code changed"): ["all"]}


def test_a_changed_default_or_role_recomputes_nothing():
    def change_settings(basis):
        del basis["settings"]["folds"]
        basis["settings"] |= {"seed": 0, "report": False}

    write_run(0)
    file = write_campaign(stages={"whole": CLASSIFIER})
    run_campaign(file)
    rewrite_basis(file, "whole", change_settings)
    assert get_due_partitions(file) == {}
    assert get_due_partitions(write_campaign(stages={"whole": CLASSIFIER | {"folds": 3}}))


def test_timer_and_work_directory_names_are_those_of_format_1(monkeypatch):
    monkeypatch.setattr("lhcml_dist.campaign.definition.open_object_store", lambda location, cache: None)
    assert Schedule(Path("/data/nightly.yaml"), "cron", 2, 0).name == "lhcml-2b671261"
    campaign = load_campaign(write_campaign(stages={"tubes": TUBES}, out="s3://bucket/prefix"))
    assert campaign.work_directory == Path("lhcml-work/16feef60861e").resolve()
