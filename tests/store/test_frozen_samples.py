"""The stored output of every release loads completely. The samples are frozen: add new ones, never rewrite them."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.learn.traces import spikes
from lhcml_dist.runtime.runner import write_report
from lhcml_dist.store.run_directory import FORMAT_VERSION, RunDirectory
from lhcml_dist.studies.base import list_study_names
from lhcml_dist.studies.collimator.training import compute_model_input
from tests.conftest import ROOT
from tests.support import campaigns

SAMPLES = ROOT / "storage" / "samples"


def parametrize_samples(name):
    """Run a test on the sample `name` of each format version."""
    return pytest.mark.parametrize("sample", sorted(SAMPLES.glob(f"*/{name}")), ids=lambda path: path.parent.name)


def assert_matches_schema(json_text, schema_name):
    schema = json.loads((ROOT / f"storage/schemas/{schema_name}.schema.json").read_text())
    jsonschema.validate(json.loads(json_text), schema)


def read_artifact_header(path):
    with np.load(path) as arrays:
        return arrays["header"].item()


def assert_valid_run(run_directory):
    for name in ("manifest", "summary"):
        assert_matches_schema(Path(run_directory, f"{name}.json").read_text(), name)
    if Path(run_directory, "model.npz").exists():
        assert_matches_schema(read_artifact_header(Path(run_directory, "model.npz")), "model")


def test_every_artifact_of_the_current_format_matches_the_schema(subtests):
    paths = sorted((SAMPLES / f"v{FORMAT_VERSION}").rglob("*.npz"))
    assert paths
    for path in paths:
        with subtests.test(str(path.relative_to(SAMPLES))):
            assert_matches_schema(read_artifact_header(path), "artifact")


@pytest.mark.parametrize("study", list_study_names())
def test_the_current_version_has_a_sample(study):
    assert (SAMPLES / f"v{FORMAT_VERSION}" / study / "results").is_dir()


@pytest.mark.parametrize(
    "sample",
    [path for path in sorted(SAMPLES.glob("*/*")) if path.name != "campaign"],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_frozen_run_loads_and_renders_its_report(sample):
    shutil.copytree(sample / "results", "results")
    assert_valid_run("results")
    result = lhcml_dist.load("results")
    assert {f"{name}.parquet" for name in result.tables} == {path.name for path in sample.glob("results/*.parquet")}
    assert "base64" in write_report(RunDirectory("results"), result).read_text()


@parametrize_samples("nplm")
def test_a_frozen_calibration_reproduces_its_p_values(sample):
    shutil.copytree(sample / "results", "results")
    calibration = lhcml_dist.load_calibration("results")
    for test in lhcml_dist.load("results").tables["tests"].itertuples():
        verdict = calibration.judge(sample / "runs" / test.batch)
        assert (verdict.t, verdict.p_value) == pytest.approx((test.t, test.p_value), rel=1e-4)


def test_a_new_run_matches_the_schemas(small_job):
    assert lhcml_dist.run("nplm", "out", workers=0, **small_job).summary["algorithm_versions"]
    assert_valid_run("out")
    assert_matches_schema(read_artifact_header("out/calibration.npz"), "artifact")


def test_the_sample_generator_refuses_to_overwrite(tmp_path):
    command = [sys.executable, "-m", "storage.make_samples", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "exists already" in process.stderr


@parametrize_samples("collimator")
def test_a_frozen_ensemble_reproduces_its_scores(sample):
    table, model = lhcml_dist.load(sample / "results").tables["spikes"], lhcml_dist.load_model(sample / "results")
    prediction = model.predict_matrix(compute_model_input(table[list(spikes.FEATURES)].to_numpy(), model))
    np.testing.assert_allclose(prediction["probabilities"][:, 1], table["score"], atol=1e-6)


@parametrize_samples("obsbox")
def test_a_frozen_store_and_detector_reproduce_their_scores(sample):
    settings = {"files": sample / "results/features.zarr", "detector": sample / "results", "names": sample / "results"}
    actual = lhcml_dist.run("obsbox", report=False, **settings).tables["anomalies"]
    np.testing.assert_allclose(actual["score"], lhcml_dist.load(sample / "results").tables["anomalies"]["score"], 1e-5)
    bunch_count = lhcml_dist.load(sample / "results").summary["series"]
    assert lhcml_dist.open_features(sample / "results")["features"].compute().shape == (bunch_count, 36)


@parametrize_samples("lar")
def test_a_frozen_monitor_reproduces_its_scores(sample):
    actual = lhcml_dist.load_monitor(sample / "results").score(sample / "data.csv")
    np.testing.assert_allclose(actual["loss"], lhcml_dist.load(sample / "results").tables["events"]["loss"], rtol=1e-3)


@parametrize_samples("campaign")
def test_a_frozen_campaign_opens_and_resumes(sample):
    shutil.copytree(sample, ".", dirs_exist_ok=True)
    first, last = lhcml_dist.open_campaign("results", 1), lhcml_dist.open_campaign("results")
    assert [len(version.table("tubes", "tests")) for version in (first, last)] == [1, 2]
    assert [finding["input"] for finding in last.findings] == ["run_3.csv"]
    assert last.features("triggers")["features"].compute().shape == (48, 36)
    assert last.manifest("tubes", last.findings[0]["result"])["settings"]["toys"] == 200
    campaigns.write_night_inputs(4)
    outcome = lhcml_dist.run_campaign("nightly.yaml")
    assert outcome["version"] == 3
    assert [finding["text"] for finding in outcome["findings"]] == ["2 anomalous bunches: cluster 1"]
    assert len(lhcml_dist.open_campaign("results").table("tubes", "tests")) == 3
    for path in Path("results/versions").iterdir():
        assert_matches_schema(path.read_text(), "version")
    for path in Path("results/ledgers").iterdir():
        assert_matches_schema(gzip.decompress(path.read_bytes()), "ledger")
    marker_file = Path("results/campaign.json")
    marker_file.write_text(
        json.dumps(json.loads(marker_file.read_text()) | {"format_version": 99, "lhcml_dist": "9.9"})
    )
    for function in (lhcml_dist.open_campaign, lhcml_dist.run_campaign):
        with pytest.raises(InputError, match=r"format version 99, written by lhcml_dist 9\.9"):
            function("nightly.yaml")
