from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist.batch.array import partition_units
from lhcml_dist.store.units import Setup, Unit


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0.1, 10)), min_size=1, max_size=60), st.integers(1, 9))
def test_bundles_hold_each_unit_once_and_are_even(shapes, count):
    units = [
        Unit(str(index), dict, (), Setup(str(setup_index), dict, ()), cost)
        for index, (setup_index, cost) in enumerate(shapes)
    ]
    bundles = partition_units(units, count)
    assert sorted(unit.key for bundle in bundles for unit in bundle) == sorted(unit.key for unit in units)
    assert len(bundles) <= count
    costs = [cost for _, cost in shapes]
    assert max(sum(unit.cost for unit in bundle) for bundle in bundles) <= sum(costs) / count + max(costs) + 1e-6
