"""An edit to user code, or to a file that it reads, changes the result in the same process and in the next."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lhcml_dist import InputError
from lhcml_dist.runtime import user_code
from lhcml_dist.runtime.fingerprints import fingerprint_object
from lhcml_dist.runtime.tasks import task
from lhcml_dist.runtime.user_code import find_code
from tests.support.engine import create_work


@task("test.call", version=1)
def call_user_code(code):
    return {"value": np.array(code.load()())}


@pytest.fixture(autouse=True)
def _restore_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(user_code, "_added_directories", [])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__spec__") or "") or name == "objective":
            del sys.modules[name]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def evaluate_code(reference="objective.py:compute"):
    """Return the result, and whether it was reused."""
    with create_work() as work:
        unit = call_user_code.create_unit(find_code("objective", reference), track_files=True)
        (result,) = work.compute("Call", [unit]).values()
        assert list(result) == ["value"]
        return result["value"].item(), work.was_reused(unit.key)


@pytest.mark.parametrize(
    ("source", "edited_file", "other_files"),
    [
        ("from helper import VALUE\ndef compute(): return VALUE", "helper.py", {}),
        ("def compute():\n    import helper\n    return helper.VALUE", "helper.py", {}),
        ("import middle\ndef compute(): return middle.VALUE", "helper.py", {"middle.py": "from helper import *"}),
        ("from spaced import helper\ndef compute(): return helper.VALUE", "spaced/helper.py", {}),
        (
            "import tools\ndef compute(): return tools.VALUE",
            "tools/deep/helper.py",
            {"tools/__init__.py": "from .deep.helper import VALUE"},
        ),
        ("import importlib\ndef compute(): return importlib.import_module('helper').VALUE", "helper.py", {}),
        ("import sys; sys.path.append('lib')\nimport helper\ndef compute(): return helper.VALUE", "lib/helper.py", {}),
        ("def compute(): return int(open('data.txt').read()[-1])", "data.txt", {}),
        ("VALUE = int(open('data.txt').read()[-1])\ndef compute(): return VALUE", "data.txt", {}),
        ("import functools\n@functools.cache\ndef compute(): return int(open('data.txt').read()[-1])", "data.txt", {}),
        ("import pandas as pd\ndef compute(): return int(pd.read_csv('data.csv').columns[0][-1])", "data.csv", {}),
        ("import numpy as np\ndef compute(): return np.memmap('data.bin')[-1] - 48", "data.bin", {}),
    ],
)
def test_an_edit_expires_the_result(source, edited_file, other_files):
    write_files({"objective.py": source, edited_file: "VALUE = 1", **other_files})
    assert [evaluate_code(), evaluate_code()] == [(1, False), (1, True)]
    write_files({edited_file: "VALUE = 2"})
    assert [evaluate_code(), evaluate_code()] == [(2, False), (2, True)]


@pytest.mark.parametrize(
    "source",
    [
        "import glob\ndef compute(): return len(glob.glob('data/*.txt'))",
        "def compute():\n    try: return len(open('data/b.txt').read())\n    except OSError: return 1",
    ],
)
def test_a_new_file_expires_the_result(source):
    write_files({"objective.py": source, "data/a.txt": ""})
    assert [evaluate_code(), evaluate_code()] == [(1, False), (1, True)]
    write_files({"data/b.txt": "ab"})
    assert evaluate_code() == (2, False)


def test_output_and_temporary_files_do_not_expire_the_result():
    source = """
import json, pathlib, tempfile
def compute():
    counter = pathlib.Path("counter")
    counter.write_text(counter.read_text() + "x")
    with open("log", "a") as log, tempfile.TemporaryDirectory() as directory:
        pathlib.Path(directory, "a").write_text("1")
        return json.loads(pathlib.Path(directory, "a").read_text())
"""
    write_files({"objective.py": source, "counter": ""})
    assert evaluate_code() == (1, False)
    write_files({"log": "edited", "counter": "edited", "unrelated.py": ""})
    assert evaluate_code() == (1, True)


def test_a_file_that_a_glob_does_not_match_does_not_expire_the_result():
    source = "import glob, pathlib\ndef compute(): return len([*glob.glob('*.csv'), *pathlib.Path().rglob('*.txt')])"
    write_files({"objective.py": source, "a.csv": ""})
    assert evaluate_code() == (1, False)
    write_files({"slurm-1.out": ""})
    assert evaluate_code() == (1, True)
    write_files({"deep/b.txt": ""})
    assert evaluate_code() == (2, False)


@pytest.mark.parametrize("path", ["'data.txt'", "__file__.replace('objective.py', 'data.txt')"])
def test_a_copied_project_reads_its_own_data(monkeypatch, path):
    write_files({"a/objective.py": f"def compute(): return int(open({path}).read())", "a/data.txt": "1"})
    monkeypatch.chdir("a")
    assert evaluate_code() == (1, False)
    shutil.copytree(".", "../b")
    monkeypatch.chdir("../b")
    write_files({"data.txt": "2"})
    assert evaluate_code() == (2, False)


SCRIPT = """
import dataclasses, functools, logging, sys, threading
from sklearn.linear_model import Ridge
import config
from lhcml_dist.runtime.fingerprints import fingerprint_object

NAMES, CALLS, LOCK, LOGGER = set("abcdef"), [], threading.RLock(), logging.getLogger("a")

@dataclasses.dataclass
class Model(Ridge):
    scale: float = 1
    def get_rate(self): return config.RATE
    @property
    def offset(self): return config.get_offset()

@functools.cache
def compute(x):
    CALLS.append(x)
    with LOCK:
        LOGGER.debug("call")
        return Model().get_rate() + len(NAMES) + (x and compute(0))

print(fingerprint_object(compute))
compute(1)
print(fingerprint_object(compute))
config.RATE = 10
print(fingerprint_object(compute))
"""


def test_a_scripts_fingerprint_is_reproducible_and_covers_the_globals_that_it_reads():
    config = "RATE = 1\nDATA = [open('data.txt').read()]\ndef get_offset(): return DATA"
    write_files({"main.py": SCRIPT, "config.py": config, "data.txt": "1"})

    def run_script():
        return subprocess.check_output([sys.executable, "main.py"], text=True).split()

    initial, after_call, after_assignment = run_script()
    assert initial == after_call != after_assignment
    assert run_script()[0] == initial
    write_files({"data.txt": "2"})
    assert run_script()[0] != initial


def test_two_directories_may_have_modules_of_the_same_name():
    for value in (1, 2):
        source = "from helper import VALUE\ndef compute(): return VALUE"
        write_files({f"{value}/objective.py": source, f"{value}/helper.py": f"VALUE = {value}"})
    assert [evaluate_code(f"{value}/objective.py:compute")[0] for value in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.parametrize("source", ["def get_value(): return {}", "VALUE = {}\ndef get_value(): return VALUE"])
def test_an_object_counts_as_it_is_loaded(source):
    sys.path.append(str(Path.cwd()))
    write_files(
        {"objective.py": "import helper\ndef compute(): return helper.get_value()", "helper.py": source.format(1)}
    )
    importlib.invalidate_caches()
    function = importlib.import_module("objective").compute
    fingerprints = [fingerprint_object(function)]
    write_files({"helper.py": source.format(22)})
    fingerprints.append(fingerprint_object(function))
    importlib.reload(sys.modules["helper"])
    fingerprints.append(fingerprint_object(function))
    assert len(set(fingerprints)) == 3


def test_the_source_fingerprint_does_not_depend_on_the_location():
    write_files({"a/objective.py": "import helper, numpy\ncompute = 1", "a/helper.py": ""})
    first = find_code("objective", "a/objective.py:compute")
    os.rename("a", "b")  # noqa: PTH104
    second = find_code("objective", "b/objective.py:compute")
    assert first.fingerprint == second.fingerprint
    assert ({file.name for file in second.files}, second.libraries) == ({"objective.py", "helper.py"}, ("numpy",))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("missing.py:f", "No such file"),
        ("json.py:f", "name of another module"),
        ("broken.py:f", "SyntaxError"),
        ("script.py:f", "exits when"),
    ],
)
def test_code_that_cannot_be_imported_is_refused(reference, message):
    write_files({"json.py": "f = 1", "broken.py": "def f(:", "script.py": "raise SystemExit"})
    with pytest.raises(InputError, match=message):
        find_code("objective", reference)
