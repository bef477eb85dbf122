from pathlib import Path

import pytest

import lhcml_dist


@pytest.fixture
def run_job(small_job):
    """A function that runs `small_job` in this process, with some settings replaced."""

    def run_with_overrides(out="out", **overrides):
        return lhcml_dist.run("nplm", out, **small_job | {"workers": 0} | overrides)

    return run_with_overrides


@pytest.fixture
def capture_error(run_job):
    """A function that returns the message of a job's InputError, and checks that the job left no run directory."""

    def run_invalid_job(**overrides):
        with pytest.raises(lhcml_dist.InputError) as error:
            run_job(**{"workers": 2} | overrides)
        assert not Path("out").exists()
        return str(error.value)

    return run_invalid_job
