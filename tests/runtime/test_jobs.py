"""Paths and names that YAML would read as numbers or dates."""

import pickle
from pathlib import Path

import pytest

from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.runtime.jobs import load_job, parse_assignments

AMBIGUOUS_NAMES = ["0042", "1e3", "1.10", "1.5", "2024_01", "0x1F", "+7", "2024-1-01t10:00:00", "2024-13-45"]


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES)
def test_a_job_file_preserves_the_source_text(name):
    Path("job.yaml").write_text(f"study: cv\ndata: [{name}, b]\nout: {name}\nlabel: {name}\ncolumns: [{name}]\n")
    job = load_job("job.yaml", {})
    assert (job.settings.data, job.out) == ([name, "b"], Path(name))
    assert (job.settings.label, job.settings.columns) == (name, [name])
    assert not pickle.loads(pickle.dumps(job)).file_has_changed()


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES)
def test_the_command_line_preserves_the_source_text(name):
    job = load_job("cv", parse_assignments([f"data=[{name}, b]", f"out={name}", f"label={name}"]))
    assert (job.settings.data, job.out, job.settings.label) == ([name, "b"], Path(name), name)


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES)
def test_a_campaign_file_preserves_the_source_text(name):
    Path("c.yaml").write_text(f"out: {name}\nstages:\n  a:\n    study: nplm\n    reference: {name}\n    data: {name}\n")
    campaign = load_campaign("c.yaml")
    assert campaign.work_directory == Path(name, "work").resolve()
    assert campaign.stages["a"].job.settings.reference == str(Path(name).resolve())


def test_numeric_settings_have_built_in_types():
    Path("job.yaml").write_text("study: cv\ndata: a\nlabel: y\nseed: 0042\nparams: {svm: {C: 1e3, degree: 02}}\n")
    settings = load_job("job.yaml", {}).settings
    values = [settings.seed, *settings.params["svm"].values()]
    assert [(value, type(value)) for value in values] == [(42, int), (1000, float), (2, int)]
