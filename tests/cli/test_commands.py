import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from lhcml_dist.runtime.jobs import load_job, parse_assignments
from lhcml_dist.runtime.template import render_job_template, render_simulator_template
from lhcml_dist.studies.base import find_study, list_study_names
from tests.conftest import ROOT


def test_simulate_run_status_report(lhcml):
    lhcml("simulate", "nplm", "--out", "my sim", "reference_size=30000", "good=2", "batch_size=300")
    process = lhcml("run", "my sim/job.yaml", "toys=200", "max_toys=1000", "sigma=3", "detail=1")
    assert "my sim/results/report.html" in process.stdout
    truth = pd.read_csv("my sim/truth.csv")
    summary = json.loads(Path("my sim/results/summary.json").read_text())
    assert summary["flagged"] == truth.loc[truth["fault"] != "none", "batch"].tolist()
    status = json.loads(lhcml("status", "my sim/results", "--json").stdout)
    assert status["state"] == "done"
    assert status["units"]["done"] == status["units"]["total"] == summary["units"]["computed"]
    report = Path("my sim/results/report.html")
    original = report.read_text()
    report.unlink()
    lhcml("report", "my sim/results")
    assert report.read_text() == original
    assert "already holds" in lhcml("simulate", "nplm", "--out", "my sim", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "nlpm"], "Did you mean 'nplm'?"),
        (["run", "nplm", "toys"], "key=value"),
        (["run", "nplm", "reference=a.csv", "columns=[a"], "not valid YAML"),
        (["run", "broken.yaml"], "broken.yaml, line 3"),
        (["status", "."], "not a run directory"),
    ],
)
def test_mistakes_give_status_2(lhcml, arguments, cause):
    Path("broken.yaml").write_text("study: nplm\ntoys: 1\ntoys: 2\n")
    assert cause in lhcml(*arguments, status=2).stderr


def test_paths_follow_the_file_and_the_command_line_wins():
    Path("jobs").mkdir()
    Path("jobs/night.yaml").write_text(
        "Study: NPLM\nreference: r.csv\ndata: [7467, /b]\ncentres: c.csv\npenalty: 1e-6\nscale: None\ntoys: 5"
    )
    job = load_job(
        "jobs/night.yaml",
        parse_assignments(["toys=1e3", "reference=*: #1.csv", "columns=a,2", "sigma=1,2", "centres=50"]),
    )
    assert (job.settings.reference, job.settings.data) == ("*: #1.csv", ["jobs/7467", "/b"])
    assert (job.settings.toys, job.settings.penalty, job.settings.scale) == (1000, 1e-6, "none")
    assert (job.settings.columns, job.settings.sigma) == (["a", "2"], [1, 2])
    assert job.settings.centres == 50
    assert job.out == Path("lhcml-results/night")


@pytest.mark.parametrize("study", list_study_names())
def test_the_template_shows_every_key_with_its_true_default(study):
    fields = find_study(study).settings.model_fields
    assert all(f"# {key}:" in render_simulator_template(study) for key in find_study(study).simulation.model_fields)
    assert all(field.description for field in fields.values())
    Path("job.yaml").write_text(
        re.sub(rf"(?m)^# ((?:{'|'.join(fields)}):(?: \S+| \[.*])?)$", r"\1", render_job_template(study))
    )
    bundled = load_job(shutil.copy(ROOT / "jobs" / f"{study}.yaml", "."), {}).settings
    inputs = {
        key: getattr(bundled, key) for key, field in fields.items() if field.default is None or field.is_required()
    }
    assert load_job("job.yaml", inputs).settings == load_job(study, inputs).settings
    assert all(f"\n{key}:" in Path("job.yaml").read_text() for key in fields)


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [
        ("lhcml_dist.cli", "numpy pandas pydantic torch ray"),
        ("lhcml_dist.studies.nplm.study", "numpy pandas torch ray"),
        ("lhcml_dist.studies.obsbox.study", "numpy pandas torch dask"),
        ("lhcml_dist.learn.oscillations.signal_features", "pydantic ray dask zarr"),
        ("lhcml_dist.studies.nplm.reference_model", "pydantic ray dask zarr"),
    ],
)
def test_imports_stay_light(module, heavy_modules):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not set(heavy_modules.split()) & set(loaded.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ru", ["run"]),
        ("run o", ["obsbox", "optics"]),
        ("run j", ["job.yaml"]),
        ("run job.yaml pers", ["persistent="]),
        ("run bpm unit=m", ["unit=m", "unit=mm"]),
        ("simulate bpm ki", ["kicks="]),
        ("submit bpm --cluster slu", ["slurm", "slurm-gpu"]),
    ],
)
def test_shell_completion(lhcml, monkeypatch, line, expected):
    Path("job.yaml").write_text("study: bpm\n")
    for name, value in {
        "_LHCML_COMPLETE": "complete_bash",
        "COMP_WORDS": f"lhcml {line}",
        "COMP_CWORD": len(line.split()),
    }.items():
        monkeypatch.setenv(name, str(value))
    assert sorted(lhcml().stdout.split()) == expected


def test_a_mistyped_path_is_reported_before_any_reader_is_imported():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lhcml_dist", "run", "cv", "data=t.cvs", "label=a"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "t.cvs does not exist" in process.stderr
    assert not re.search(r"\| +(pandas|sklearn|torch|ray)$", process.stderr, re.MULTILINE)
