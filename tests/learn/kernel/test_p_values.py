import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lhcml_dist.learn.kernel import p_values


@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(1, 5), st.booleans())
def test_the_combination_is_symmetric_in_the_rows(seed, row_count, column_count, is_discrete):
    rng = np.random.default_rng(seed)
    t = rng.chisquare(3, (row_count, column_count)).round(-1 if is_discrete else 9)
    order = rng.permutation(row_count)
    combined = p_values.combine_statistics(t)[0]
    assert np.isfinite(combined).all()
    np.testing.assert_allclose(p_values.combine_statistics(t[order])[0], combined[order], rtol=1e-7, atol=1e-7)


def test_ranks_count_the_observation_and_ties():
    toys = np.arange(9.0)
    assert p_values.compute_p_value(7 + 1e-9, toys) == (0.3, "toys")
    assert p_values.compute_p_value(-1, toys) == (1, "toys")
    assert p_values.compute_p_value(100, toys) == (0.1, "bound")
    assert np.isfinite(p_values.compute_z_score(1, 9))


def test_a_chi_square_null_is_extrapolated(rng):
    p, method = p_values.compute_p_value(60, stats.chi2(10).ppf((np.arange(5000) + rng.random(5000)) / 5000))
    assert method == "chi2 tail"
    assert p == pytest.approx(stats.chi2(10).sf(60), rel=0.05)


def test_an_exponential_tail_is_used_only_if_it_passes_the_fit_test(rng):
    p, method = p_values.compute_p_value(130, 100 + rng.exponential(2, 10000))
    assert method == "exponential tail"
    assert np.log(p) == pytest.approx(-15, rel=0.1)
    assert p_values.compute_p_value(1e3, rng.integers(0, 3, 10000).astype(float)) == (1 / 10001, "bound")
    assert p_values.compute_p_value(1e9, rng.chisquare(3, 10000))[0] > 0


def test_holm_adjustment_is_monotonic_in_the_original_order():
    np.testing.assert_allclose(p_values.adjust_holm(np.array([0.04, 0.01, 0.03, 0.6])), [0.09, 0.04, 0.09, 0.6])
