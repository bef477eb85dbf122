import shlex
import subprocess
from pathlib import Path

import pytest

from lhcml_dist import RunError
from lhcml_dist.campaign.schedule import Schedule
from tests.support.campaigns import TUBES, write_campaign


@pytest.mark.parametrize("timer", ["cron", "scrontab"])
def test_an_entry_runs_the_campaign_and_is_installed_once(timer, install_command):
    directory, table = Path("it's 100% $HOME").absolute(), Path("table").absolute()
    directory.mkdir()
    file = write_campaign(directory / "a b.yaml", {"tubes": TUBES | {"reference": "/no/such.csv"}})
    install_command(
        "crontab" if timer == "cron" else timer, f'if [ "$1" = - ]; then cat > {table}; else cat {table}; fi'
    )
    with pytest.raises(RunError, match="could not be installed"):
        Schedule.from_time_of_day(file, timer, "3:15").install_entry()
    table.write_text("0 0 * * * other\n")
    for time_of_day in ("3:15", "04:30"):
        Schedule.from_time_of_day(file, timer, time_of_day).install_entry()
    other_entry, entry = (line for line in table.read_text().splitlines() if not line.startswith("#"))
    assert other_entry == "0 0 * * * other"
    assert entry.startswith("30 4 * * * ")
    script = entry.removeprefix("30 4 * * * ")
    subprocess.run(["/bin/sh", "-c", script.replace("\\%", "%") if timer == "cron" else script], env={}, check=False)
    assert "/no/such.csv does not exist" in (directory / "a b.log").read_text()


def test_systemd_units_are_printed_and_not_installed(lhcml, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    file = write_campaign('100% "$x".yaml', {"tubes": TUBES})
    text = lhcml("campaign", "schedule", file, "--with", "systemd").stdout
    assert "OnCalendar=*-*-* 02:00" in text
    script = shlex.split(next(line for line in text.splitlines() if line.startswith("ExecStart")))[-1]
    assert f"./{file}" in shlex.split(script.replace("%%", "%").replace("$$", "$").replace(";", ""))
    assert not Path("config").exists()
