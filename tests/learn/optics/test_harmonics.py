import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.learn.optics.harmonics import compute_spectra, find_main_lines


@given(st.floats(0.1, 0.45), st.floats(0.01, 5), st.floats(-0.49, 0.49), st.integers(100, 999))
def test_a_pure_tone_is_measured_exactly(tune, amplitude, phase, turn_count):
    positions = amplitude * np.cos(2 * np.pi * (tune * np.arange(turn_count) + phase))
    lines = find_main_lines(compute_spectra(positions[None]), turn_count)
    np.testing.assert_allclose(np.ravel(lines), [tune, amplitude, phase], atol=1e-3 * amplitude + 1e-3)
    assert lines.tune[0] == pytest.approx(tune, abs=1e-5)
