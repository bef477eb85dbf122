import pandas as pd

from lhcml_dist.studies.nplm.reduction import rank_tests


def test_batches_beyond_all_toys_are_ranked_by_t():
    rows = [("mild", 40, 1e-9, "chi2 tail", True), ("good", 9, 0.4, "toys", False), ("gross", 900, 2e-4, "bound", True)]
    tests = pd.DataFrame(rows, columns=["batch", "t", "p_value", "p_method", "flagged"])
    assert rank_tests(tests)["batch"].tolist() == ["gross", "mild", "good"]
