import numpy as np

from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.optics.lattice import compute_optics_change, compute_response
from lhcml_dist.studies.optics.ring import read_ring
from tests.support.fodo_ring import MODEL, compute_rms


def test_the_response_is_the_derivative(rng):
    lattice = read_ring(Source("model", value=MODEL), []).lattice
    errors, step = rng.normal(0, [[3e-4], [1e-8]], (2, 64))
    jacobian = compute_response(lattice, errors)
    optics = compute_optics_change(lattice, np.array([errors, errors + step]))
    for name in ("beating", "tune"):
        expected = np.diff(getattr(optics, name), axis=0)[0]
        assert compute_rms(np.tensordot(step, getattr(jacobian, name), 1) - expected) < 1e-3 * compute_rms(expected)
    np.testing.assert_allclose(
        np.diff(np.tensordot(step, jacobian.phase, 1)), np.diff(optics.phase[1] - optics.phase[0]), atol=1e-9
    )
