import json
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.schedulers import htcondor
from lhcml_dist.schedulers.base import JobRequest, QueueEntry, render_prelude
from lhcml_dist.schedulers.profile import Profile


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=30))
def test_any_path_stays_text(tmp_path_factory, name):
    directory = tmp_path_factory.mktemp("odd") / f"a{name}"
    directory.mkdir()
    profile = Profile(scheduler="slurm", python=name, image=name)
    lines = [*render_prelude(JobRequest("name", directory, directory, profile, "single", [str(directory)]), "job")]
    subprocess.run(["bash", "-c", "\n".join([*lines, 'printf "%s\\0" "${lhcml[@]}" "$directory"'])], check=True)
    arguments = (directory / "job.log").read_bytes().decode().split("\0")
    assert arguments[-6:] == [name, name, "-m", "lhcml_dist.batch", str(directory), ""]


def test_a_waiting_dagman_is_not_a_running_job():
    jobs = [{"ClusterId": 1, "JobStatus": 2, "JobUniverse": 7}]
    jobs += [{"ClusterId": 2, "JobStatus": 5, "JobUniverse": 5, "HoldReason": "memory"}]
    assert htcondor.parse_queue(json.dumps(jobs)) == [QueueEntry("1", "queued"), QueueEntry("2", "held", "memory")]
    assert htcondor.parse_queue("") == []
