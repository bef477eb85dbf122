import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.formats.sources import Source
from lhcml_dist.runtime.cache_keys import compute_cache_key
from lhcml_dist.store.digests import compute_digest
from lhcml_dist.studies.settings import Settings

PLAIN_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(",[]'a", max_size=3),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text("ab", max_size=1), children),
    max_leaves=5,
)


@given(PLAIN_VALUES, PLAIN_VALUES)
def test_keys_are_equal_exactly_when_values_are(first, second):
    assert (compute_cache_key(first) == compute_cache_key(second)) == (repr(first) == repr(second))


def create_closure(scale):
    return lambda: scale


def test_every_part_of_a_value_counts():
    times = pd.date_range("2026-01-01", periods=2, freq="s")
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    values = [
        *(
            np.ones(2),
            np.ones((2, 1)),
            np.ones(2, int),
            np.ma.array([1.0, 1.0], mask=[0, 1]),
            np.array([1, "1"], object),
        ),
        *(frame, frame.set_axis(times), frame.set_axis(times.tz_localize("UTC")), frame.set_axis(times + times.freq)),
        *(frame.rename_axis("time"), frame.set_axis(["b"], axis=1), frame.astype("float32"), frame["a"]),
        *(frame.astype("str"), frame.astype("str")[::-1], frame.astype("category"), frame.astype("Int64")),
        *(pd.DataFrame({"a": [np.arange(2000) == index]}) for index in (999, 1000)),
        *(Source("table", value=frame), Source("table", value=frame.set_axis(times))),
        *(Settings(seed=0), Settings(seed=1), {1, 2}, {1, 3}, Path("a"), "a", partial(max, 1), partial(max, 2)),
        *(lambda: 1, lambda: 2, create_closure(1), create_closure(2)),
    ]
    assert len(set(map(compute_cache_key, values))) == len(values)


def test_keys_are_equal_in_another_process():
    expression = "compute_cache_key({'a', 'b', 'c'}, pd.DataFrame({'x': ['p', 'q']}), compute_cache_key)"
    script = f"import pandas as pd; from lhcml_dist.runtime.cache_keys import *; print({expression})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == eval(expression)


def test_the_digest_of_stored_identifiers_is_that_of_format_1():
    assert compute_digest("a", {"b": [1, 2.0, None]}, np.arange(3)) == "f04ecb3cfdb0acd73c292eb986aecbe4"
