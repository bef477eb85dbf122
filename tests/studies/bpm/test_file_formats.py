"""Turn-by-turn file formats and units, through the whole study."""

import lzma
from pathlib import Path

import h5py
import numpy as np
import pytest
import turn_by_turn

from lhcml_dist import InputError
from lhcml_dist.formats.kicks import write_turns
from lhcml_dist.studies.bpm.simulate import inject_fault, simulate_kick
from tests.support.kicks import (
    convert_to_frames,
    list_faults,
    run_bpm,
)


def write_layout(path, planes, datatype):
    matrices = [turn_by_turn.TransverseData(*convert_to_frames(planes).values())]
    turn_by_turn.write(path, turn_by_turn.TbtData(matrices, planes[0].positions.shape[1], [0]), datatype=datatype)


@pytest.mark.parametrize("datatype", ["sps", "psb", "doros_oscillations", "doros_positions"])
def test_each_layout_gives_the_injected_fault_and_the_tunes(planes, datatype):
    Path("in").mkdir()
    path = Path("in/kick.h5" if "doros" in datatype else "in/kick.sdds")
    planes[1].positions[7, 100] += 5
    write_layout(path, planes, "lhc" if datatype == "psb" else datatype)
    if datatype == "psb":  # the LHC's layout with a timestamp in milliseconds; turn_by_turn has no writer for it
        header, marker, body = path.read_bytes().partition(b"&data")
        body = body.partition(b"\n")
        payload = body[2][:4] + (1_700_000_000_000).to_bytes(8) + body[2][12:]
        path.write_bytes(header.replace(b"acqStamp", b"acqStampMilli") + marker + body[0] + b"\n" + payload)
    with h5py.File("in/unrelated.h5", "w") as file:
        file["values"] = [1, 2]
    result = run_bpm("in")
    assert not result.summary["set_aside"]
    assert list_faults(result) == {("y", planes[1].names[7])}
    np.testing.assert_allclose(result.tables["bpms"].groupby("plane")["tune"].median(), [0.27, 0.322], atol=1e-4)


def test_an_unsupported_layout_raises_with_the_supported_ones():
    Path("other.sdds").write_text("SDDS1\n&parameter name=energy, type=double &end\n&data mode=ascii &end\n1\n")
    with h5py.File("other.h5", "w") as file:
        file["values"] = [1, 2]
    for name, message in [("other.sdds", "LHC, SPS or PSB"), ("other.h5", "horOscillationData")]:
        with pytest.raises(InputError, match=message):
            run_bpm(name)


@pytest.mark.parametrize("method", ["residual", "paper"])
def test_the_beams_of_a_doros_file_are_scored_separately_in_counts(rng, method):
    names = [f"LHC.BPM.1{side}{point}.B{beam}_DOROS" for beam in (1, 2) for side in "LR" for point in range(1, 7)]
    tunes = np.repeat([0.27, 0.29], 12)
    counts = 2e8 * np.cos(2 * np.pi * (tunes[:, None] * np.arange(500) + rng.random((24, 1))))
    planes = [
        turns._replace(names=np.array(names), positions=(counts + rng.normal(0, 5e6, counts.shape)).astype(np.int32))
        for turns in simulate_kick(rng, 24, 500)
    ]
    write_layout(Path("kick.h5"), planes, "doros")
    bpms = run_bpm("kick.h5", method=method, report=method == "residual").tables["bpms"]
    assert bpms["faulty"].sum() <= (0 if method == "residual" else 8)
    np.testing.assert_allclose(bpms["tune"], np.where(bpms["name"].str.contains("B1"), 0.27, 0.29), atol=1e-4)
    np.testing.assert_allclose(bpms["amplitude"], 2e8, rtol=0.02)
    assert set(bpms["unit"]) == {"counts"}


@pytest.mark.parametrize("omitted_count", [0, 1], ids=["binary", "ascii"])
def test_a_compressed_kick_is_found_in_a_directory(planes, omitted_count):
    planes[1] = planes[1]._replace(names=planes[1].names[omitted_count:], positions=planes[1].positions[omitted_count:])
    planes[1].positions[7, 100] += 5
    write_turns(Path("kick.sdds"), planes)
    Path("in").mkdir()
    Path("in/kick.sdds.xz").write_bytes(lzma.compress(Path("kick.sdds").read_bytes()))
    assert list_faults(run_bpm("in")) == {("y", planes[1].names[7])}


def test_units_rounding_and_ascii_give_the_same_verdicts(rng):
    planes = simulate_kick(rng, 60, 200)
    planes[0].positions[7] = inject_fault(rng, planes[0].positions[7], "step", 0.085)
    write_turns(Path("in/mm.sdds"), planes)
    write_turns(Path("in/m.sdds"), [turns._replace(positions=turns.positions.round(2) / 1000) for turns in planes])
    turn_by_turn.write(Path("text.sdds"), turn_by_turn.read("in/mm.sdds"), datatype="ascii")
    lines = next(Path().glob("text*")).read_text().splitlines()
    Path("in/text.sdds").write_text(
        "\r\n".join(line for line in lines if not line.startswith(f"1 {planes[1].names[3]}")), "utf-8-sig"
    )
    bpms = run_bpm("in").tables["bpms"]
    assert bpms.loc[bpms["faulty"], "name"].tolist() == [planes[0].names[7]] * 3
    assert bpms.groupby("file").size().to_dict() == {"m.sdds": 120, "mm.sdds": 120, "text.sdds": 119}
    assert np.ptp(bpms.groupby("file")["amplitude"].max()) < 2e-5
