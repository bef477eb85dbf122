import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import lambertw

from lhcml_dist.learn.aperture import scaling_laws


@given(st.floats(15, 200), st.floats(0.1, 1.2))
def test_model_4_matches_lambert_w_and_fits_recover_the_parameters(rho, kappa):
    turns = np.geomspace(1e3, 1e5, 20)
    argument = -((rho / 6) ** (1 / kappa)) * (8 * turns / 7) ** (-2 / kappa) / np.e
    np.testing.assert_allclose(
        scaling_laws.evaluate_model_4(turns, rho, kappa), rho / (-np.e * lambertw(argument, -1).real) ** kappa
    )
    for name, law in scaling_laws.LAWS.items():
        assert scaling_laws.fit_law(name, turns, law(turns, rho, kappa), turns)[:2] == pytest.approx((rho, kappa), 1e-3)
