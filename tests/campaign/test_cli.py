import json
import re
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from lhcml_dist.cli.campaign import app
from tests.support.campaigns import write_run


def invoke_command(*arguments, status=0):
    """Run a campaign command in this process, and return its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def test_commands_from_first_run_to_prune(lhcml, file):
    assert "would do 12 (new): fill 7000, fill 7001" in invoke_command("run", file, "--dry-run")
    assert not Path("results").exists()
    assert "2 new findings" in invoke_command("run", file)
    idle_outcome = json.loads(lhcml("campaign", "run", file, "--json").stdout)
    assert (idle_outcome["version"], idle_outcome["units"]) == (1, {"computed": 0, "reused": 16, "failed": 0})
    assert "No new findings" in Path("results/report.html").read_text()
    write_run(1, shift=1)
    Path("runs/<img src=x>.csv").write_text("a,b\n1,oops\n")
    assert "1 new finding" in invoke_command("run", file, status=3)
    page = Path("results/report.html").read_text()
    assert page.index("run_1.csv") < page.index("oops") < page.index("Partitions by stage")
    assert "<img src=x>" not in page
    assert re.search(r"failed: .*oops", invoke_command("status", file))
    assert "findings gained (1): run_1.csv" in invoke_command("compare", file, 1)
    invoke_command("export", "results", "--out", "tables", "--version", 1)
    assert len(pd.read_parquet("tables/triggers/anomalies.parquet")) == 2
    assert "Removed versions: 1" in invoke_command("prune", file, "--keep", 1)
    assert "has no version 1" in lhcml("campaign", "compare", file, 1, status=2).stderr
