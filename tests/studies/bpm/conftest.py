import pytest

from lhcml_dist.studies.bpm.simulate import simulate_kick


@pytest.fixture
def planes(rng):
    """40 arc monitors, with equal noise and an orbit of about 4 mm."""
    kick = simulate_kick(rng, 544, 300)
    rows = [index for index, name in enumerate(kick[0].names) if name.startswith("BPM.")][::12][:40]
    return [turns._replace(names=turns.names[rows], positions=turns.positions[rows] + 4) for turns in kick]
