"""Envelopes from HDF5 tiles, compared with pandas."""

import h5py
import hdf5plugin
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.formats.hdf5_tiles import iterate_tiles
from lhcml_dist.learn.oscillations.envelope import compute_envelopes
from tests.support.reference_implementations import compute_pandas_envelopes

FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    dict(hdf5plugin.LZ4()),
    dict(hdf5plugin.Zstd()),
]


@given(
    st.integers(0, 10**6),
    st.sampled_from(FILTERS),
    st.sampled_from(["<i2", ">i2", "<u2", "<i4", ">i4", "<f4", ">f8"]),
    st.sampled_from([None, (128, 90), (1, 90), (700, 1), (333, 17), (700, 90), (250, 64)]),
    st.integers(4, 40),
)
def test_envelope_is_independent_of_hdf5_layout(tmp_path_factory, seed, filters, dtype, chunks, window):
    rng = np.random.default_rng(seed)
    positions = (rng.integers(1, 32000, (700, 90)) * (rng.random(90) < 0.3)).astype(dtype)
    positions[:, 5] = rng.integers(1, 100, 700)
    positions[:, 34:85] = 0
    with h5py.File(tmp_path_factory.getbasetemp() / "layout.h5", "w") as file:
        dataset = file.create_dataset("x", data=positions, chunks=chunks, **filters)
        actual = compute_envelopes(iterate_tiles(dataset), *dataset.shape, window)
    expected = compute_pandas_envelopes(positions.astype(float), window)
    assert actual.slots.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(actual[:], expected.T, rtol=1e-6)


def test_step_at_injection_or_dump_is_masked(rng):
    positions = rng.normal(2000, 10, (1600, 3)).astype(np.int16)
    positions[:805, 0] = positions[400:, 1] = positions[:, 2] = 0
    actual = compute_envelopes([(0, 0, positions)], 1600, 3, 16)
    assert actual.slots.tolist() == [0, 1]
    assert np.nanmax(actual[:]) < 30
    assert np.isfinite(actual[:]).sum(1).tolist() == [49, 25]
