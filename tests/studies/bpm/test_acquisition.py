"""Padding and unmeasured planes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import turn_by_turn

from tests.support.kicks import (
    list_faults,
    run_bpm,
    run_bpm_on_kick,
)


@pytest.mark.parametrize("fill_value", [0, np.nan])
@pytest.mark.parametrize("shifted_count", [1, 20])
def test_padding_is_skipped_and_dropouts_are_not(planes, fill_value, shifted_count):
    for turns in planes:
        turns.positions[:shifted_count, :2] = fill_value
        turns.positions[10:shifted_count, -1] = fill_value
    planes[0].positions[30, -40:] = planes[1].positions[31, 150] = fill_value
    result = run_bpm_on_kick(planes, denoise=True)
    assert list_faults(result) == {("x", planes[0].names[30]), ("y", planes[1].names[31])}
    assert "2 leading" in result.summary["notes"][0]
    expected = run_bpm_on_kick(planes, turns=[2, 300 - (shifted_count > 10)]).tables["bpms"]
    pd.testing.assert_frame_equal(result.tables["bpms"], expected)


def test_long_padding_that_many_monitors_share_is_skipped(planes):
    for turns in planes:
        turns.positions[:20, :12] = turns.positions[20:, -30:] = 0
    result = run_bpm_on_kick(planes)
    assert not list_faults(result)
    assert "12 leading and 30 trailing" in result.summary["notes"][0]


def test_a_few_dead_channels_in_y_do_not_hide_a_dead_x_plane(planes):
    planes[0].positions[:30] = planes[1].positions[33:37] = 0
    assert run_bpm_on_kick(planes).summary["faulty"] == 34


def test_one_zero_on_the_first_turn_is_a_fault(planes):
    planes[0].positions[3, 0] = 0
    assert list_faults(run_bpm_on_kick(planes)) == {("x", planes[0].names[3])}


@pytest.mark.parametrize("layout", ["interleaved", "one type", "one plane"])
def test_an_unmeasured_plane_is_not_a_fault(planes, layout):
    if layout == "interleaved":
        planes[0].positions[::2] = planes[1].positions[1::2] = 0
    elif layout == "one type":
        planes = [
            turns._replace(names=np.array([f"BPH.{index}" for index in range(5)] + list(turns.names[5:])))
            for turns in planes
        ]
        planes[1].positions[:5] = 0
    else:
        planes[1].positions[:] = 0
    planes[0].positions[9] = planes[1].positions[9] = 0
    result = run_bpm_on_kick(planes, denoise=True)
    assert result.summary["persistent"] == [planes[0].names[9]]
    Path("out/denoised/kick.sdds").rename("denoised.sdds")
    assert list_faults(run_bpm("denoised.sdds")) == list_faults(result)


def test_a_plane_that_the_input_omits_stays_omitted_when_denoised(planes):
    planes[1] = planes[1]._replace(names=planes[1].names[1:], positions=planes[1].positions[1:])
    original = run_bpm_on_kick([turns._replace(positions=turns.positions / 1000) for turns in planes], denoise=True)
    Path("out/denoised/kick.sdds").rename("denoised.sdds")
    assert turn_by_turn.read("denoised.sdds").matrices[0].Y.shape == (39, 300)
    bpms = run_bpm("denoised.sdds").tables["bpms"]
    assert not bpms["faulty"].any()
    assert bpms["noise"].median() < 1e-3 * original.tables["bpms"]["noise"].median()
