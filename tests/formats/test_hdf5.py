"""HDF5 compression plugins and string types."""

import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

from lhcml_dist.formats.sources import Source
from lhcml_dist.formats.tables import read_table

PLUGIN_SCRIPT = """
import os, sys
from pathlib import Path
from lhcml_dist.formats import obsbox, tables, timber
from lhcml_dist.formats.sources import Source
assert "hdf5plugin" not in sys.modules
for expression in sys.argv[1:]:
    if not os.fork():
        print(eval(expression), flush=True)
        os._exit(0)
    os.wait()
"""


READER_EXPRESSIONS = [
    "tables.read_table(Source('t', Path('t.h5'), 'table')).frame.sum().sum()",
    "timber.read_variables(Source('t', Path('t.h5')), 'UTC', [])['A'].value.sum()",
    "sum(data[:].sum() for _, _, data in obsbox.iterate_buffers(Path('t.h5')))",
]


def test_each_reader_registers_plugin_filters():
    """Each reader runs in its own process, since importing hdf5plugin has registered the filters in this one."""
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("table/a", data=np.full(1000, 1), **hdf5plugin.LZ4())
        file.create_dataset("table/b", data=np.full(1000, 2), **hdf5plugin.Blosc())
        file.create_dataset("A!t_stamps", data=1.5e9 + np.arange(1000), **hdf5plugin.Zstd())
        file.create_dataset("A!values", data=np.full(1000, 3), **hdf5plugin.Zstd())
        file.create_dataset("B1/horizontal", data=np.full((100, 10), 3), **hdf5plugin.LZ4())
    output = subprocess.check_output([sys.executable, "-c", PLUGIN_SCRIPT, *READER_EXPRESSIONS], timeout=120)
    assert list(map(float, output.split())) == [3000] * 3


def test_fixed_length_strings_are_text():
    with h5py.File("t.h5", "w") as file:
        file["events"] = np.array([(1.0, b"none"), (2.0, b"spike")], [("x", "f8"), ("fault", "S8")])
    assert read_table(Source("t", Path("t.h5"))).frame["fault"].tolist() == ["none", "spike"]
