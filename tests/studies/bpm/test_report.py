import pytest

from tests.support.kicks import (
    run_bpm_on_kick,
)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_faulty_monitor_without_a_position_is_plotted_without_a_warning(planes):
    for turns in planes:
        turns.names[-1] = "RING$START"
        turns.positions[-1] *= 0.02
    assert run_bpm_on_kick(planes, report=True).summary["persistent"] == ["RING$START"]
