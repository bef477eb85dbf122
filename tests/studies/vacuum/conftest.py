import pytest

from lhcml_dist.runtime.simulation import write_simulation


@pytest.fixture(scope="package")
def simulation_directory(tmp_path_factory):
    settings = {"fills": 5, "gauges": 20, "heated": 0.4}
    return write_simulation("vacuum", tmp_path_factory.mktemp("vacuum"), settings).parent


@pytest.fixture
def fill_paths(simulation_directory):
    """The files of the first two fills."""
    return sorted((simulation_directory / "fills").iterdir())[:2]
