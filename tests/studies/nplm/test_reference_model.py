import numpy as np
import pytest

from lhcml_dist.studies.nplm import events, reference_model
from lhcml_dist.studies.nplm.design import ModelConfig, split_reference
from lhcml_dist.studies.nplm.reference_model import ReferenceModel


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("fit_rows", "expected", "null"), [(2000, None, "spare"), (4000, 100.0, "removed")])
def test_single_precision_toys_equal_double_precision(rng, monkeypatch, device, fit_rows, expected, null):
    reference, split = events.draw_drift_tubes(rng, 4000), split_reference(4000, 100, fit_rows)
    assert split.null == null

    def compute_toys(device):
        model = ReferenceModel(ModelConfig(expected=expected), split, reference, device=device, cache_bytes=10**9)
        return model.fit_toys(100, 0, 20)["t"]

    float32_t = compute_toys(device)
    monkeypatch.setattr(reference_model, "MIN_SINGLE_PRECISION_RIDGE", np.inf)
    float64_t = compute_toys("cpu")
    assert (float32_t != float64_t).any()
    np.testing.assert_allclose(float32_t, float64_t, rtol=1e-5)
