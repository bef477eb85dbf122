import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import lhcml_dist
from tests.cluster.conftest import SMALL, format_assignments, list_queue, read_calls, run_shell, wait_until_done
from tests.conftest import ROOT
from tests.support import campaigns
from tests.support.processes import count_completed_units, is_loopback, wait_until

pytestmark = pytest.mark.slurm

AWKWARD_NAME = """it's a "run", $(touch x) `id` 100%j \\ é"""


def get_job_id(out):
    return lhcml_dist.status(out)["job"]


def release_job(job):
    """Slurm has a requeued job wait for two minutes."""
    wait_until(lambda: run_shell(f"squeue -h -j {job} -o %T") == "PENDING", 60, 0.2)
    run_shell(f"scontrol update jobid={job} StartTime=now")


@pytest.mark.parametrize("study", ["nplm", "cv", "sweep", pytest.param("obsbox", marks=pytest.mark.quick)])
def test_two_nodes_give_the_local_results(study, same_as_local):
    summary = same_as_local(study, "slurm", AWKWARD_NAME)
    assert (summary["engine"], summary["workers"]) == ("dask" if study == "obsbox" else "ray", 2)
    assert not list(Path().rglob("x"))
    assert not list(Path().rglob("private"))


@pytest.mark.parametrize("study", [pytest.param("nplm", marks=pytest.mark.quick), "cv", "sweep", "obsbox"])
def test_an_array_gives_the_local_results(study, same_as_local):
    same_as_local(study, "slurm", AWKWARD_NAME, **{"cluster.connected": False, "cluster.split_seconds": 0})
    members = [json.loads(file.read_text()) for file in Path().rglob("array-1/*/progress.json")]
    assert [member["units"]["done"] > 0 for member in members] == [True, True]


@pytest.mark.quick
def test_gpus_are_distributed_and_a_requeued_job_resumes(lhcml, held_sweep):
    gpus = ["cluster.gpus=2", "cluster.cpus=2", "gpus_per_worker=1"]
    lhcml("submit", *held_sweep, *gpus, "--cluster", "slurm-gpu", "--out", "out")
    wait_until(lambda: len(read_calls()) == 8)
    assert {(node, gpu) for node, gpu, *_ in read_calls()} == {(node, gpu) for node in ("n1", "n2") for gpu in "01"}
    assert "submitted already" in lhcml("submit", *held_sweep, *gpus, "--cluster", "slurm-gpu", "--out", "out").stdout
    assert "Another job" in lhcml("submit", *held_sweep, "--cluster", "slurm", "--out", "out", status=2).stderr
    assert "sweep: running" in lhcml("status", "out").stdout
    run_shell(f"scancel --batch --signal=USR1 {get_job_id('out')}")
    release_job(get_job_id("out"))
    Path("hold").unlink()
    assert wait_until_done("out").summary["units"]["reused"] == 4
    assert "Queueing again" in lhcml("logs", "out").stdout


def test_a_preempted_job_is_requeued(lhcml, held_sweep):
    lhcml("submit", *held_sweep, "cluster.cpus=4", "--cluster", "slurm", "--out", "out")
    wait_until(lambda: len(read_calls()) >= 6)
    run_shell("sbatch --partition=urgent --nodes=2 --exclusive --output=/dev/null --wrap 'sleep 1'")
    release_job(get_job_id("out"))
    Path("hold").unlink()
    assert wait_until_done("out").summary["units"]["reused"] == 4


def test_cancel_prevents_requeueing_and_keeps_its_work(lhcml, held_sweep):
    overrides = ["cluster.directives=--job-name=mine", "cluster.setup=set -eu"]
    lhcml("submit", *held_sweep, *overrides, "--cluster", "slurm", "--out", "out")
    wait_until(lambda: len(read_calls()) >= 6)
    assert "Cancelled" in lhcml("cancel", "out").stdout
    wait_until(lambda: not list_queue())
    assert lhcml_dist.status("out")["state"] == "cancelled"
    Path("hold").unlink()
    lhcml("submit", *held_sweep, "--cluster", "slurm", "--out", "out", "--wait")
    assert lhcml_dist.load("out").summary["units"]["reused"] == 4


def test_a_job_survives_the_loss_of_a_node(lhcml, held_sweep):
    lhcml("submit", *held_sweep, "--cluster", "slurm", "--out", "out")
    wait_until(lambda: len(read_calls()) >= 6 and {call[0] for call in read_calls()} == {"n1", "n2"})
    daemon = psutil.Process(int(Path(os.environ["TEST_SLURM"], "n2.pid").read_text()))
    step = next(
        process
        for process in psutil.Process(int(next(c[2] for c in read_calls() if c[0] == "n2"))).parents()
        if "stepd" in process.name()
    )
    scratch = next(
        argument.partition("=")[2]
        for process in step.children(True)
        for argument in process.cmdline()
        if "--temp_dir=" in argument
    )
    try:
        for process in [daemon, step, *step.children(recursive=True)]:
            process.send_signal(signal.SIGKILL)
        run_shell("scontrol update nodename=n2 state=down reason=test")
        Path("hold").unlink()
        assert wait_until_done("out").summary["trials"]["complete"] == 10
    finally:
        subprocess.run(["rm", "-rf", scratch.removesuffix("/r")], check=True)
        run_shell("slurmd -c -N n2 >/dev/null 2>&1; scontrol update nodename=n2 state=resume || true")
        wait_until(lambda: run_shell("sinfo -h -p main -t idle -o %D") == "2", 90, 0.3)


def test_two_jobs_share_the_nodes_and_refuse_other_clients(lhcml, held_sweep):
    for out in ("a", "b"):
        lhcml("submit", *held_sweep, "--cluster", "slurm", "--out", out)
    wait_until(lambda: len({(node, job) for node, _, _, job in read_calls()}) == 4)
    processes = [
        process for process in psutil.process_iter() if re.search("ray|lhcml_dist.batch", " ".join(process.cmdline()))
    ]
    processes = [process for process in processes if process.name() != "srun"]
    listening = {
        connection.laddr
        for process in processes
        for connection in process.net_connections("inet")
        if connection.status == "LISTEN"
    }
    assert all(is_loopback(address.ip) for address in listening), listening
    for address in listening:
        with socket.create_connection(address[:2], timeout=5) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert not re.match(rb"HTTP/1.. 200", connection.recv(20)), address
    assert {
        directory.stat().st_mode & 0o77
        for directory in Path(tempfile.gettempdir()).glob("lhcml*")
        if (directory / "r").exists()
    } == {0}
    tokens = {
        process.environ().get("LHCML_RAY_TOKEN") for process in processes if "lhcml_dist.batch" in process.cmdline()
    }
    assert [len(token) for token in tokens] == [64, 64]
    files = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    for token in tokens:
        assert not any(token in " ".join(process.cmdline()) for process in psutil.process_iter())
        assert not any(token.encode() in content for content in files)
    head = json.loads(Path("a/submissions/1/private/head-0.json").read_text())["address"]
    script = f"from ray._raylet import GcsClient; GcsClient(address='{head}').get_all_job_info(timeout=5)"
    unauthenticated = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=90, check=False)
    assert re.search(rb"(?i)authenticat|token", unauthenticated.stderr + unauthenticated.stdout)
    lhcml("cancel", "a")
    Path("hold").unlink()
    assert wait_until_done("b").summary["trials"]["complete"] == 10


@pytest.mark.quick
@pytest.mark.parametrize("key", ["cpus=5", "gpus=3", "memory_gb=900", "nodes=3", "time=3d", "partition=none"])
def test_an_impossible_request_is_refused_at_once(key, small_job):
    name, value = key.split("=")
    with pytest.raises(lhcml_dist.InputError, match="Slurm does not take this job"):
        lhcml_dist.submit("nplm", "out", cluster="slurm", **small_job, **{f"cluster.{name}": value})
    assert not Path("out").exists()


@pytest.mark.parametrize("changed", ["objective.py", "job.yaml"])
def test_a_job_that_changed_in_the_queue_stops(lhcml, held_sweep, changed):
    Path("job.yaml").write_text("study: sweep\nseed: 1\n")
    held = ["cluster.directives=--hold", "--cluster", "slurm", "--out", "out"]
    assert "held (JobHeldUser)" in lhcml(
        "submit", "job.yaml", *held_sweep[1:], *held, "--wait", status=1
    ).stderr.replace(": JobHeldUser.", " (JobHeldUser)")
    Path(changed).write_text(Path(changed).read_text().replace("1", "2"))
    run_shell(f"scontrol release {get_job_id('out')}")
    wait_until(lambda: lhcml_dist.status("out")["state"] == "failed", 60, 0.3)
    assert "changed" in lhcml_dist.status("out")["error"]
    assert not read_calls()


def test_failures_name_their_cause(lhcml, small_job):
    job = ["run", "nplm", *format_assignments(small_job | SMALL), "--cluster"]
    result = lhcml(*job, "slurm", "cluster.setup=[echo no such module, 'false']", status=1)
    assert "no such module" in result.stderr
    assert "setup command 2" in result.stderr
    assert "torch sees no GPU" in lhcml(*job, "slurm-gpu", status=2).stderr


def test_dask_jobs_that_are_lost_are_replaced(lhcml):
    lhcml("simulate", "obsbox", "triggers=2", "bunches=200", "--out", "two")
    Path("many").mkdir()
    for index in range(1500):
        Path("many", f"t{index}.h5").hardlink_to(next(Path("two").rglob("*.h5")))
    keys = [*format_assignments(SMALL), "until=features", "report=false", "--cluster", "slurm", "--out", "out"]
    lhcml("submit", "obsbox", "files=many", *keys)

    def list_worker_jobs():
        return {job for job in run_shell("squeue -h -t running -o %i").split() if job != get_job_id("out")}

    (first,) = wait_until(list_worker_jobs, 60, 0.3)
    wait_until(lambda: count_completed_units("out") >= 2)
    run_shell(f"scancel {first}")
    wait_until(lambda: list_worker_jobs() - {first}, 60, 0.3)
    assert wait_until_done("out").summary["triggers"] == 1500


def test_nodes_talk_over_an_interface_that_is_not_loopback(lhcml, held_sweep):
    run_shell("ip addr replace 192.0.2.1/32 dev lo label lo:fast")  # in the tests' own namespace
    lhcml("submit", *held_sweep, "cluster.interface=lo:fast", "--cluster", "slurm", "--out", "out")
    wait_until(lambda: {call[0] for call in read_calls()} == {"n1", "n2"})
    assert "192.0.2.1:" in Path("out/submissions/1/private/head-0.json").read_text()
    Path("hold").unlink()
    wait_until_done("out")


def test_a_campaign_stage_runs_on_its_cluster():
    campaigns.write_reference(), campaigns.write_night_inputs(0), campaigns.write_night_inputs(1)
    Path("runs/run_9.csv").write_text("a,b\n1,x\n")
    placement = {"cluster": "slurm", "workers": None, **SMALL}
    file = campaigns.write_campaign(
        stages={"triggers": campaigns.TRIGGERS | placement, "tubes": campaigns.TUBES | placement}
    )
    assert lhcml_dist.run_campaign(file)["units"]["failed"] == 1
    assert {path.parts[2] for path in Path("results/work").glob("*/run/submissions/1")} == {"triggers", "tubes"}
    Path("runs/run_9.csv").unlink()
    campaigns.assert_same_results(lhcml_dist.open_campaign(file), campaigns.run_from_scratch())


@pytest.mark.skipif(not shutil.which("apptainer"), reason="needs apptainer")
def test_in_an_image(same_as_local, tmp_path):
    """The image is an empty tree, into which this machine's programs are bound."""
    for name in ("bin", "lib", "lib64", "sbin"):
        (tmp_path / "image").mkdir(exist_ok=True)
        (tmp_path / "image" / name).symlink_to(f"usr/{name}")
    binds = f"--bind /usr,/etc,{sys.base_prefix},{ROOT},{tempfile.gettempdir()} --no-mount home --userns"
    keys = {"cluster.image": "image", "cluster.python": sys.executable, "cluster.image_options": binds}
    assert same_as_local("nplm", "slurm", AWKWARD_NAME.replace("\\", ""), **keys)["workers"] == 2


def test_a_script_may_give_a_function_of_its_own_module():
    Path("scripts").mkdir()
    Path("scripts/mine.py").write_text("import time\ndef score(x):\n    time.sleep(1)\n    return x\n")
    keys = {"space": {"x": list(range(12))}, "sampler": "grid", "report": False, "cluster": "slurm", **SMALL}
    Path("scripts/main.py").write_text(
        f"import lhcml_dist, mine; lhcml_dist.run('sweep', 'out', objective=mine.score, **{keys})"
    )
    subprocess.run([sys.executable, "scripts/main.py"], check=True)
    assert lhcml_dist.load("out").summary["trials"]["complete"] == 12


def test_lar_on_two_nodes(same_as_local):
    same_as_local("lar", "slurm")


def test_doctor(lhcml, install_command):
    assert "ran on n1; n2" in lhcml("doctor", "--cluster", "slurm", *format_assignments(SMALL)).stdout
    assert not list(Path().glob("lhcml*"))
    install_command("python", f'[ "$3" = node ] && exit 1; exec {sys.executable} "$@"')
    alone = lhcml("doctor", "--cluster", "slurm", *format_assignments(SMALL), "cluster.python=bin/python", status=1)
    assert "did not join" in alone.stdout
    assert re.search("FAILED +GPUs", lhcml("doctor", "--cluster", "slurm-gpu", status=1).stdout)
