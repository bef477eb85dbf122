import pytest

from lhcml_dist.runtime.simulation import write_simulation


@pytest.fixture(scope="package")
def simulation_directory(tmp_path_factory):
    return write_simulation("collimator", tmp_path_factory.mktemp("collimator"), {"stops": 100}).parent
