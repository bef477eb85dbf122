"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from docs.generate_reference import render_pages
from lhcml_dist.cli import app
from tests.conftest import ROOT
from tests.support.engine import create_work

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    """Run the page's Python and `lhcml` commands, in this process, and write the YAML files that it names."""
    namespace = {}
    for language, block in re.findall(r"(?ms)^```(sh|python|yaml)\n(.*?)^```", page.read_text()):
        if language == "python":
            exec(block, namespace)
        elif language == "yaml" and (file_name := re.match(r"# (\S+\.yaml)\n", block)):
            Path(file_name[1]).write_text(block)
        elif language == "sh":
            for program, *arguments in filter(None, (shlex.split(line, comments=True) for line in block.splitlines())):
                if program == "lhcml":
                    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                    assert result.exit_code == 0, result.output
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples_run(page):
    run_examples(page)


def test_the_generated_references_are_current():
    for page, text in render_pages().items():
        assert page.read_text() == text, "run `make docs`"


def test_the_example_task_estimates_the_error_of_a_mean(rng):
    compute_mean_error = run_examples(ROOT / "docs/new-study.md")["compute_mean_error"]
    with create_work() as work:
        assert compute_mean_error(work, rng.normal(size=400)) == pytest.approx(1 / 20, rel=0.25)


def test_the_example_study_runs_from_a_package_of_its_own(lhcml, monkeypatch):
    page = (ROOT / "docs/new-study.md").read_text()
    Path("my_package.py").write_text(re.search(r"(?ms)^```python\n(.*?)^```", page)[1])
    Path("my_package-1.dist-info").mkdir()
    Path("my_package-1.dist-info/METADATA").write_text("Name: my_package\nVersion: 1\n")
    Path("my_package-1.dist-info/entry_points.txt").write_text("[lhcml_dist.studies]\npeaks = my_package:Peaks\n")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    lhcml("simulate", "peaks", "--out", "sim")
    assert f"{pd.read_csv('sim/losses.csv')['loss'].max():.3g}" in lhcml("run", "sim/job.yaml").stdout
    assert "Tables with a column called loss" in lhcml("init", "peaks").stdout
