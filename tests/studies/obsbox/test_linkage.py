import numpy as np
import pytest
from scipy.cluster import hierarchy

import lhcml_dist
from lhcml_dist.engines.resources import GB, Pool, Resources
from lhcml_dist.engines.work import Work
from lhcml_dist.store.progress import Progress
from lhcml_dist.store.run_directory import RunDirectory
from lhcml_dist.store.units import UnitStore
from lhcml_dist.studies.obsbox import linkage


@pytest.mark.parametrize("has_identical_tiles", [False, True])
def test_tiled_linkage_matches_that_of_the_full_matrix(tmp_path, rng, monkeypatch, has_identical_tiles):
    monkeypatch.setattr(linkage, "_TILE_SIZE", 50)
    values = rng.normal(size=(130, 16)).astype(np.float32)
    if has_identical_tiles:
        values[50:100] = values[:50]
    curves, pool = linkage.Curves(values, np.zeros((130, 2), int), 3), Pool(2, 1, 0, Resources(2, 4 * GB))
    with Work(UnitStore(tmp_path / "units"), Progress(RunDirectory(tmp_path)), pool, 0) as work:
        actual = linkage.compute_linkage(work, curves, "average", "cpu")
    condensed = lhcml_dist.dtw_matrix(values, 3)[np.triu_indices(130, 1)] / 4
    np.testing.assert_allclose(actual, hierarchy.linkage(condensed, "average"), rtol=1e-5)
    assert len(list((tmp_path / "units").iterdir())) == 1
