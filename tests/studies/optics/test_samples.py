import numpy as np
import pytest

from lhcml_dist.formats.sources import Source
from lhcml_dist.studies.optics.ring import read_ring
from lhcml_dist.studies.optics.samples import generate_block
from tests.support.fodo_ring import IS_MONITOR, MODEL, compute_deviations, compute_perturbed_twiss, compute_rms


@pytest.mark.parametrize("dropped_columns", [[], ["l"]])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_generated_optics_equal_products_of_transfer_matrices(dropped_columns, device):
    lattice = read_ring(Source("model", value=MODEL.drop(columns=dropped_columns)), []).lattice
    block = generate_block(lattice, np.full(64, 3e-4), 0, 0, 3, device)
    for index, errors in enumerate(block["errors"]):
        for name, expected in compute_deviations(
            compute_perturbed_twiss(errors)[IS_MONITOR], MODEL[IS_MONITOR]
        ).items():
            actual = np.diff(block[name][index]) if name == "phase" else block[name][index]
            assert compute_rms(actual - expected) < 2e-3 * compute_rms(expected)
