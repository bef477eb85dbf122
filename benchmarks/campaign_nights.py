"""The cost of an incremental run of a large campaign, and fault injection into a small one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lhcml_dist
from benchmarks.tools import measure_command, report_measurement, time_call
from tests.support import campaigns, faults

INPUT_COUNT, INPUTS_PER_FILL = 40_000, 40
SNAKEFILE = """
names = glob_wildcards("triggers/{name}.h5").name
rule all:
    input: expand("features/{name}.npy", name=names)
rule features:
    input: "triggers/{name}.h5"
    output: "features/{name}.npy"
    shell: "touch {output}"
"""


def _link_triggers(first_number, count, stable_file, unstable_file):
    """Hard links, with one unstable trigger in a thousand."""
    for number in range(first_number, first_number + count):
        fill = 5000 + number // INPUTS_PER_FILL
        path = Path("triggers", str(fill), f"{fill:05}_Inst_B1H_{number}.h5")
        path.parent.mkdir(exist_ok=True)
        path.hardlink_to(stable_file if number % 1000 else unstable_file)


def bench_increments():
    """40,000 small ObsBox triggers in 1000 fills, from the command line; beside Snakemake with one rule."""
    files = [
        campaigns.write_trigger(0, index, envelope, bunches=96, turns=4096)
        for index, envelope in enumerate([None, campaigns.compute_rising_envelope])
    ]
    files = [file.rename(file.name) for file in files]
    _link_triggers(0, INPUT_COUNT, *files)
    Path("nightly.yaml").write_text(
        "out: results\nsettle_seconds: 0\nstages:\n  all: {study: obsbox, files: triggers}\n"
    )
    first_seconds, peak_gb = measure_command("campaign", "run", "nightly.yaml")
    report_measurement("the first night, s", first_seconds, note=f"{peak_gb:.2f} GB")
    idle_seconds = min(measure_command("campaign", "run", "nightly.yaml")[0] for _ in range(3))
    report_measurement("a night with nothing new, s", idle_seconds, maximum=5)
    report_measurement("the same from Python, s", time_call(lhcml_dist.run_campaign, "nightly.yaml")[0])
    if shutil.which("snakemake"):
        Path("Snakefile").write_text(SNAKEFILE)
        for path in Path("triggers").rglob("*.h5"):  # its outputs, without the metadata that it would also check
            output = Path("features", *path.with_suffix(".npy").parts[1:])
            output.parent.mkdir(parents=True, exist_ok=True)
            output.touch()
        peer_seconds, process = time_call(
            subprocess.run, ["snakemake", "--cores", "2"], capture_output=True, text=True, check=True
        )
        assert "Nothing to be done" in process.stdout + process.stderr
        report_measurement(
            "times less than Snakemake", peer_seconds / idle_seconds, minimum=10, note=f"{peer_seconds:.1f} s"
        )
    _link_triggers(INPUT_COUNT, INPUT_COUNT // 100, *files)
    increment_seconds = measure_command("campaign", "run", "nightly.yaml")[0]
    report_measurement(
        "1% new, as a share of the first night",
        increment_seconds / first_seconds,
        maximum=0.02,
        note=f"{increment_seconds:.1f} s",
    )
    assert len(lhcml_dist.open_campaign("results").table("all", "anomalies")) == 82


def bench_faults():
    """Each trial checks every published version against an undisturbed run, and that no finished unit is recomputed."""
    if os.geteuid():
        sys.exit("  skipped: filling a disk needs root, to mount a small one")
    os.environ["OMP_NUM_THREADS"] = "1"
    trial_counts = {**dict.fromkeys(faults.FAULT_KINDS, 36), faults.WORKER_KILLED: 20}
    for kind, effective_count in faults.run_trials(trial_counts).items():
        report_measurement(
            f"{kind}: trials passed",
            trial_counts[kind],
            note=f"{effective_count} occurred before the run had published",
        )
    report_measurement("trials in all", sum(trial_counts.values()), minimum=200)
