from pathlib import Path

import pytest

from lhcml_dist.runtime.simulation import write_simulation
from lhcml_dist.studies.obsbox.signals import generate_quiet_positions
from tests.support.obsbox import OSCILLATION, TIME, TURN_COUNT, run_obsbox, write_positions


@pytest.fixture
def trigger_directory(rng):
    """Six files of 12 bunches, each with one unstable bunch."""
    for index in range(6):
        positions = generate_quiet_positions(rng, 12, TURN_COUNT)
        positions[index] += 300 * OSCILLATION * TIME**4
        write_positions(f"raw/t{index}.h5", positions)
    return Path("raw")


@pytest.fixture(scope="session")
def simulation_directory(tmp_path_factory):
    """A simulation with its truth.csv, and a run in fitted/ that stopped after detection."""
    settings = {"triggers": 24, "bunches": 24, "unstable": 0.7}
    directory = write_simulation("obsbox", tmp_path_factory.mktemp("obsbox"), settings).parent
    run_obsbox(directory / "triggers", directory / "fitted", until="detect")
    return directory


@pytest.fixture(scope="session")
def feature_store(simulation_directory):
    return simulation_directory / "fitted" / "features.zarr"
