import numpy as np
import xarray

from tests.support.fodo_ring import MODEL, compute_perturbed_twiss, run_optics


def test_the_regressors_are_compared_and_the_samples_saved(rng):
    errors = rng.normal(0, 5e-5, 64)
    summary, tables = run_optics(
        measurement=compute_perturbed_twiss(errors),
        method="paper",
        samples=600,
        folds=2,
        phase_noise=1e-4,
        save_samples=True,
        report=True,
    )
    assert summary["regressor"] == "ridge"
    assert set(tables["scores"]["model"]) == {"ridge", "forest", "network"}
    assert np.corrcoef(tables["errors"]["dk1l"], errors)[0, 1] > 0.7  # 64 monitors cannot resolve every pattern
    assert xarray.open_zarr("out/samples.zarr", consolidated=False)["beating"].shape == (600, 2, 64)


def test_a_new_scikit_learn_version_refits_the_folds_but_reuses_the_samples(monkeypatch):
    settings = {"measurement": MODEL, "method": "paper", "regressors": "ridge", "samples": 100, "folds": 2}
    run_optics(**settings)
    monkeypatch.setattr("sklearn.__version__", "99.0")
    assert run_optics(**settings).summary["units"] == {"computed": 2, "reused": 1, "failed": 0}
