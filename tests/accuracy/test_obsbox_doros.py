"""The ObsBox study on real turn-by-turn data from DOROS monitors."""

import h5py
import pytest

from tests.support.obsbox import TURN_COUNT, run_obsbox, write_positions


@pytest.fixture(scope="module")
def records(public_data):
    """The horizontal and then the vertical signal of each of three monitors."""
    with h5py.File(public_data / "doros" / "test_doros.h5") as file:
        monitors = [group for group in file.values() if "horOscillationData" in group]
        return [monitor[f"{plane}OscillationData"][:] for monitor in monitors for plane in ("hor", "ver")]


def test_bursts_form_one_cluster(records):
    for index, record in enumerate(records):
        write_positions(f"raw/{index}.h5", [record], "B1/vertical" if index % 2 else "B1/horizontal")
    assert run_obsbox("raw").tables["anomalies"]["cluster"].tolist() == [1] * 6


def test_driven_turns_are_flagged_and_quiet_turns_are_not(records):
    for index, record in enumerate(records):
        write_positions(f"quiet/{index}.h5", [record[-TURN_COUNT:]] * 10)
        write_positions(f"driven/{index}.h5", [record[15000:20000] if index in (2, 3) else record[1000:6000]] * 10)
    assert run_obsbox("quiet", until="detect").summary["anomalies"] == 0
    assert run_obsbox("driven", until="detect").summary["anomalies"] == 60
