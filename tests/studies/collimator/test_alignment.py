import pytest

from lhcml_dist.errors import RunError
from lhcml_dist.studies.collimator.alignment import align
from lhcml_dist.studies.collimator.simulated_machine import SimulatedMachine


def test_accepting_every_stop_gives_false_alignments():
    machine = SimulatedMachine(6, 0)
    table = align(machine, lambda window, position_sigma: True, parallel=False)
    assert list(table) == ["collimator", "beam", "centre", "sigma", "angle"]
    assert machine.false_alignment_count > 0


def test_rejecting_every_stop_raises_an_error():
    with pytest.raises(RunError, match="stopped 200 times"):
        align(SimulatedMachine(1, 0), lambda window, position_sigma: False, parallel=False)
