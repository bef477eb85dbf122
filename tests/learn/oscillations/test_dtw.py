import numpy as np
import pytest
from dtaidistance import dtw
from hypothesis import given
from hypothesis import strategies as st

import lhcml_dist


@given(st.integers(0, 10**6), st.integers(0, 12), st.integers(0, 5), st.booleans())
def test_distances_match_dtaidistance(seed, radius, psi, ragged):
    rng = np.random.default_rng(seed)
    series = [rng.normal(size=rng.integers(8, 12) if ragged else 10) for _ in range(6)]
    psi = min(psi, radius)
    expected = dtw.distance_matrix(series, window=radius + 1, psi=psi)
    np.testing.assert_allclose(lhcml_dist.dtw_matrix(series, radius, psi), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-30), (0, 1e30)])
@pytest.mark.parametrize("radius", [None, 7])
def test_distances_are_accurate_at_any_offset_and_scale(rng, offset, scale, radius):
    series = offset + scale * rng.normal(size=(131, 60)).cumsum(1)
    expected = dtw.distance_matrix_fast(series, window=radius and radius + 1, parallel=False)
    np.testing.assert_allclose(lhcml_dist.dtw_matrix(series, radius=radius), expected, rtol=1e-5)


def test_trivial_and_invalid_input():
    assert lhcml_dist.dtw_matrix([]).shape == (0, 0)
    assert lhcml_dist.dtw_matrix([[1], [4]]).tolist() == [[0, pytest.approx(3)], [pytest.approx(3), 0]]
    for series, options in [([[1, np.nan]], {}), ([1, 2], {}), ([[1, 2]], {"radius": -1}), ([[1, 2]], {"psi": 2})]:
        with pytest.raises(lhcml_dist.InputError):
            lhcml_dist.dtw_matrix(series, **options)
