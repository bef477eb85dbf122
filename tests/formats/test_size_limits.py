"""An oversized input is rejected with exit code 2 before it is loaded, under a 4 GB address-space limit."""

import gzip
import json
import subprocess
import sys

import pytest

EXPECTED_MESSAGES = {
    "run cv data=huge.csv label=a": "GB of memory",
    "run lifetime data=huge.csv": "a sixth of the memory",
    "run aperture files=huge.csv": "larger than 2 GB",
    "run bpm files=huge.sdds": "larger than 8 GB",
    "run cv data=line.csv.gz label=a": "first line is longer",
    "run huge.yaml": "not a file of settings",
    "run nplm reference=huge.csv toys=1e12": "toys=",
}
# All commands share one process, so that the libraries are imported once.
SCRIPT = """
import contextlib, io, json, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
from lhcml_dist.cli import main
results = {}
for index, command in enumerate(sys.argv[1:]):
    sys.argv, exit_code = ["lhcml", *command.split(), "--out", f"out_{index}"], 0
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            main()
        except SystemExit as error:
            exit_code = error.code
    results[command] = exit_code, stderr.getvalue()
pathlib.Path("results.json").write_text(json.dumps(results))
"""


@pytest.fixture(scope="module")
def command_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("size_limits")
    for name in ("huge.csv", "huge.sdds", "huge.yaml"):
        with (directory / name).open("w") as file:
            file.write("a,b\n1,2\n")
            file.truncate(50 * 10**9)  # sparse
    (directory / "line.csv.gz").write_bytes(gzip.compress(b"1," * 500_000) * 2000)
    subprocess.run([sys.executable, "-c", SCRIPT, *EXPECTED_MESSAGES], cwd=directory, timeout=240, check=True)
    return json.loads((directory / "results.json").read_text())


@pytest.mark.parametrize("command", EXPECTED_MESSAGES)
def test_oversized_input_is_rejected(command_results, command):
    exit_code, stderr = command_results[command]
    assert exit_code == 2, stderr
    assert EXPECTED_MESSAGES[command] in stderr
