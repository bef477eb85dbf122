import json
from pathlib import Path

import pytest

from lhcml_dist import InputError, RunError, open_campaign, run_campaign
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.lease import hold_lease
from tests.support.campaigns import FAST_TUBES, call_after_each_job, write_campaign
from tests.support.processes import wait_until


def test_a_live_lock_excludes_other_runs_and_a_dead_one_expires(tubes_file):
    run_campaign(write_campaign(stages={"tubes": FAST_TUBES}, lock_seconds=1))
    with hold_lease(load_campaign(tubes_file).history.store, 1):
        (lock_file,) = Path("results/locks").iterdir()
        record = json.loads(lock_file.read_text())
        wait_until(lambda: json.loads(lock_file.read_text())["expires"] > record["expires"])
        with pytest.raises(InputError, match="Another run"):
            run_campaign(tubes_file)
    lock_file.write_text(json.dumps(record | {"host": "elsewhere", "expires": record["expires"] + 1000}))
    with pytest.raises(InputError, match="on elsewhere"):
        run_campaign(tubes_file)
    lock_file.write_text(json.dumps(record | {"host": "elsewhere", "expires": record["expires"] - 1000}))
    assert run_campaign(tubes_file)["status"] == 0


def test_a_run_that_has_lost_its_lock_publishes_nothing(tubes_file):
    with pytest.MonkeyPatch.context() as monkeypatch:
        call_after_each_job(monkeypatch, Path("results/locks/00000009.json").touch)
        with pytest.raises(RunError, match="took over"):
            run_campaign(tubes_file)
    assert open_campaign(tubes_file).version == 0
    assert run_campaign(tubes_file)["units"]["computed"] == 0
    with pytest.raises(RunError, match="published version 1 first"):
        load_campaign(tubes_file).history.publish_version({"version": 1})
