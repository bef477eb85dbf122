"""Rendering batch scripts, as `submit --dry-run` does, reads no input beyond its header.

The tests count the bytes that this process reads, so they hold for any reader.
"""

import itertools
import os
from pathlib import Path

import psutil
import pytest

from lhcml_dist.batch.submit import render_job_scripts
from lhcml_dist.formats.text_files import HEAD_BYTES
from lhcml_dist.runtime.jobs import load_job
from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.base import list_study_names
from tests.studies.resume_cases import CASES

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs the I/O counters of Linux")

BINARY_SUFFIXES = (".h5", ".sdds")
TOLERANCE_BYTES = 50_000
OPTIONAL_INPUTS = {
    "bpm": {"model": "in/twiss.tfs"},
    "collimator": {"beam": "in/beam.csv"},
    "lar": {"bursts": "in/bursts.csv"},
}


def count_bytes_read(study, settings):
    """Render the Slurm scripts of a job, and return the number of bytes that this read."""
    job = load_job(study, {**settings, "cluster": "slurm"})
    start_count = psutil.Process().io_counters().read_chars
    assert render_job_scripts(job)
    return psutil.Process().io_counters().read_chars - start_count


def fill_header_block(path):
    """Repeat the last rows of a text file until it is longer than the block that holds its header."""
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    rows = b"".join(lines[-max(1, len(lines) // 4) :])
    path.write_bytes(content + rows * (1 + HEAD_BYTES // len(rows)))


@pytest.mark.parametrize("study", list_study_names())
def test_planning_reads_only_the_header_block_of_text_files(study):
    CASES[study].write_inputs(0)
    settings = CASES[study].job | OPTIONAL_INPUTS.get(study, {})
    paths = itertools.chain(Path("in").rglob("*"), Path("ring").rglob("*"))
    text_files = [path for path in paths if path.is_file() and path.suffix not in BINARY_SUFFIXES]
    for path in text_files:
        fill_header_block(path)
    byte_counts = []
    for _ in range(3):  # the first count includes lazy imports
        for path in text_files:
            os.truncate(path, path.stat().st_size + 4 * HEAD_BYTES)  # appends null bytes, which no reader accepts
        byte_counts.append(count_bytes_read(study, settings))
    assert byte_counts[2] - byte_counts[1] < TOLERANCE_BYTES


@pytest.mark.parametrize(
    ("study", "input_name", "simulation_keys"),
    [("bpm", "kicks", {"kicks": 2, "monitors": 30}), ("obsbox", "triggers", {"triggers": 3, "bunches": 8})],
    ids=["bpm", "obsbox"],
)
def test_planning_reads_no_samples_of_binary_files(study, input_name, simulation_keys):
    byte_counts, input_sizes = [], []
    for index, turn_count in enumerate((2048, 2048, 16_384)):  # the first count includes lazy imports
        job_file = write_simulation(study, Path(str(index)), simulation_keys | {"turns": turn_count})
        input_directory = job_file.with_name(input_name)
        input_sizes.append(sum(path.stat().st_size for path in input_directory.rglob("*")))
        byte_counts.append(count_bytes_read(study, {"files": input_directory}))
    assert input_sizes[2] - input_sizes[1] > 5 * TOLERANCE_BYTES
    assert byte_counts[2] - byte_counts[1] < TOLERANCE_BYTES
