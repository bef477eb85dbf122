import numpy as np
import pytest

from tests.support.lar import generate_events, run_lar


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A run that trained on enough events for every averaging length."""
    directory = tmp_path_factory.mktemp("lar") / "model"
    run_lar(directory, train=generate_events(np.random.default_rng(1), 7000))
    return directory
