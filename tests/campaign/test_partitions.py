import pytest

from lhcml_dist import InputError
from lhcml_dist.campaign.partitions import Ranges, get_day, get_partition


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("fill", "7300/instability_data/07300_Inst_B1H_Q7_20180701_00h00m00s.h5", "fill 7300"),
        ("fill", "2018/6700/gauges.csv", "fill 6700"),
        ("fill", "FILL-06700_beam.csv", "fill 6700"),
        ("fill", "2018_07_01.csv", "2018_07_01.csv"),
        ("run", "2026/Run000123.root", "run 123"),
        ("run", "data18_13TeV.00358031.physics.root", "run 358031"),
        ("day", "2018/07/01/a.csv", "2018-07-01"),
        ("day", "x_20180701_23h.h5", "2018-07-01"),
        ("day", "plain.csv", "1970-01-02"),
    ],
)
def test_partitions_are_parsed_from_names(kind, name, expected):
    assert get_partition(kind, None, name, get_day(name, 10**14)) == expected


def test_ranges_accept_common_notations():
    for text in ("2018-07-01..2018-07-03", "20180702", "2018/07/02..", "..2018-07-02"):
        assert Ranges(days=text).contains_input("a", "a", "2018-07-02")
    assert Ranges(fills="7-9").contains_input("a", "fill 9", "")
    assert not Ranges(fills="7..9").contains_input("run_8", "run 8", "")
    for keys in ({"days": "02/07/2018"}, {"fills": "9..7"}, {"runs": ".."}):
        with pytest.raises(InputError):
            Ranges(**keys)
