import numpy as np
import pandas as pd
import pytest

from tests.support.campaigns import FAST_TUBES, TRIGGERS, write_campaign, write_night_inputs, write_reference, write_run


@pytest.fixture
def file():
    """A campaign file with an obsbox stage and an nplm stage, and four nights of inputs."""
    write_reference()
    for night in range(4):
        write_night_inputs(night)
    return write_campaign(stages={"triggers": TRIGGERS, "tubes": FAST_TUBES})


@pytest.fixture
def tubes_file():
    """A campaign file with an nplm stage, one good run and one shifted run."""
    write_reference()
    write_run(0)
    write_run(1, shift=1)
    return write_campaign(stages={"tubes": FAST_TUBES})


@pytest.fixture
def drift_stage():
    """A stage that reads a table of the stage `tubes`."""
    pd.DataFrame({"t": np.random.default_rng(0).chisquare(9, 9000)}).to_csv("widths.csv", index=False)
    return FAST_TUBES | {"data": "stage:tubes/widths", "columns": "t", "reference": "widths.csv"}
