"""Submission and status, with mock schedulers. tests/cluster has the real ones."""

import json
import subprocess
from pathlib import Path

import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.batch import status as batch_status
from lhcml_dist.batch.submission import Submission
from lhcml_dist.batch.submit import render_job_scripts
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.store.run_directory import RunDirectory
from tests.conftest import ROOT
from tests.support.processes import wait_until


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "cluster").glob("*.yaml")))
def test_every_bundled_profile_gives_valid_scripts(name, small_job):
    scripts = render_job_scripts(load_job("nplm", {**small_job, "cluster": name}))
    for text in (text for file, text in scripts.items() if file.endswith(".sh")):
        subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    assert "lhcml_dist.batch" in scripts["drive.sh"]
    assert ("SendCredential" in scripts.get("drive.sub", "")) == (name == "lxbatch")
    assert ("--gres=gpu:1" in scripts["drive.sh"]) == (name == "slurm-gpu")
    assert not Path("lhcml-results").exists()


def test_bad_input_and_a_missing_gpu_are_refused_before_anything_is_queued(install_command, small_job):
    install_command("sbatch", "touch queued")
    for keys, message in [({"columns": "c"}, "no column 'c'"), ({"device": "cuda"}, "gives no GPU")]:
        with pytest.raises(InputError, match=message):
            lhcml_dist.submit("nplm", "out", cluster="slurm", **small_job, **keys)
    assert not Path("queued").exists()


def test_the_queue_is_queried_once_and_may_fail(install_command, small_job, monkeypatch):
    install_command("sbatch", "echo '41;cluster'")
    install_command("sinfo", "echo 'short 30:00'; echo 'main* 2-00:00:00'")
    with pytest.raises(InputError, match="allows 30 minutes"):
        lhcml_dist.submit("nplm", "out", cluster="slurm", **small_job, **{"cluster.partition": "short"})
    lhcml_dist.submit("nplm", "out", cluster="slurm", **small_job)
    assert Path("out/submissions/1/private").stat().st_mode & 0o077 == 0
    Path("out/submissions/1/job.log").write_text("the last words\n")
    for output, state, message in [
        ("echo '41|PENDING|Priority'", "queued", "Priority"),
        ("echo '41|RUNNING|None'; echo '42_1|PENDING|Resources'", "running", '"queued": 1'),
        ("echo '41|PENDING|PartitionTimeLimit'", "held", "PartitionTimeLimit"),
        ("echo 'Socket timed out' >&2; exit 1", "unknown", "Socket timed out"),
        ("echo '41|OUT_OF_MEMORY|None'", "failed", "OUT_OF_MEMORY"),
        ("", "failed", "the last words"),
    ]:
        Path("queries").write_text("")
        install_command("squeue", f"echo >> {Path('queries').absolute()}; {output}")
        status = lhcml_dist.status("out")
        assert (status["state"], status["job"], Path("queries").read_text()) == (state, "41", "\n")
        assert message in json.dumps(status)

    clock, submission = [0.0], Submission.find_latest(RunDirectory("out"))

    def sleep(seconds):
        clock[0] += seconds
        if clock[0] > 1200:
            submission.record_outcome("done", 0)

    install_command("squeue", f"echo >> {Path('queries').absolute()}; exit 1")
    monkeypatch.setattr(batch_status, "time", type("Clock", (), {"sleep": sleep, "monotonic": lambda: clock[0]}))
    assert batch_status.wait_for_submission(submission)["state"] == "done"
    assert 15 < len(Path("queries").read_text()) < 35


def test_a_job_in_the_background_is_monitored_and_cancelled(lhcml, small_job):
    long_job = {**small_job, "toys": 2_000_000, "max_toys": 2_000_000, "workers": 0}
    lhcml_dist.submit("nplm", "out", **long_job)
    wait_until(lambda: lhcml_dist.status("out").get("units_per_second"), poll_interval=0.1)
    assert " a second, " in lhcml("status", "out").stdout
    assert lhcml_dist.cancel("out")
    assert lhcml_dist.status("out")["state"] == "cancelled"
    assert not lhcml_dist.cancel("out")
    process = lhcml("submit", "nplm", *(f"{key}={value}" for key, value in small_job.items()), "--out", "out", "--wait")
    assert "1 of 2 batches differs" in process.stdout
    assert lhcml_dist.load("out").summary["units"]["reused"] >= 2
    assert "Fits and toys" in lhcml("logs", "out").stdout
