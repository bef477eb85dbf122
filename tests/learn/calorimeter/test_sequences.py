import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.learn.calorimeter.sequences import find_flagged_spans, tile_sequences


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(2, 17))
def test_tiling_selects_each_event_once_within_its_sequence(lengths, window):
    sequence_starts = np.cumsum([0, *lengths[:-1]])
    event_indices, mask = tile_sequences(sequence_starts, sum(lengths), window)
    assert event_indices[mask].tolist() == list(range(sum(lengths)))
    assert (np.ptp(np.searchsorted(sequence_starts, event_indices, "right"), axis=1) == 0).all()


@given(st.lists(st.text("01", min_size=1, max_size=9), min_size=1, max_size=5), st.integers(1, 3))
def test_flagged_spans_do_not_cross_sequences(sequences, min_length):
    sequence_starts = np.cumsum([0, *map(len, sequences[:-1])])
    flagged = np.array([digit == "1" for digit in "".join(sequences)])
    expected_lengths = [
        len(span)
        for sequence in sequences
        for span in sequence.split("0")
        if len(span) >= min_length or span == sequence
    ]
    assert np.diff(find_flagged_spans(flagged, sequence_starts, min_length))[:, 0].tolist() == expected_lengths
