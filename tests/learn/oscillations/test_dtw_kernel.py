import os
import subprocess
import sys

import numpy as np
import pytest

import lhcml_dist
from lhcml_dist.learn.oscillations.dtw import compute_distances
from tests.conftest import ROOT


def assert_kernel_equals_cpu(device, case_count, max_series, max_length):
    from lhcml_dist.learn.oscillations.dtw_kernel import compute_triton_distances

    rng = np.random.default_rng(3)
    for case in range(case_count):
        a, b = (
            rng.normal(size=(rng.integers(1, max_series), rng.integers(1, max_length))).astype("f4") for _ in range(2)
        )
        upper = case % 3 == 0
        b = a if upper else b
        ends = [rng.integers(min(a.shape[1], b.shape[1]), size=(len(block), 2)) * (case % 4 > 0) for block in (a, b)]
        radius = int(rng.choice([0, 1, 5, 20, 100]))
        actual = compute_triton_distances(a, b, radius, *ends, upper, device)
        np.testing.assert_allclose(
            actual, compute_distances(a, b, radius, ends, upper), rtol=1e-5, err_msg=f"case {case}"
        )


def test_kernel_matches_cpu_under_triton_interpreter():
    pytest.importorskip("triton")
    script = f"from {__name__} import assert_kernel_equals_cpu; assert_kernel_equals_cpu('cpu', 8, 3, 24)"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.gpu
def test_kernel_matches_cpu_and_dtaidistance(rng):
    from dtaidistance import dtw

    assert_kernel_equals_cpu("cuda", 300, 300, 70)
    series = rng.normal(size=(131, 60)).cumsum(1)
    expected = dtw.distance_matrix_fast(series, window=8, parallel=False)
    np.testing.assert_allclose(lhcml_dist.dtw_matrix(series, radius=7, device="cuda"), expected, rtol=1e-5)
