import numpy as np


def test_size_step_shares_toys_and_reports_the_dropped_rows(run_job, rng):
    summary, tables = run_job(data=[rng.normal(size=(size, 2)) for size in range(100, 110)], size_step=0.1)
    assert tables["tests"]["size"].nunique() <= 2
    assert (tables["tests"]["size"] * 1.1 >= np.arange(100, 110)).all()
    assert len(summary["notes"]) == (tables["tests"]["size"] < np.arange(100, 110)).sum()
