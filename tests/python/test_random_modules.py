from collections import Counter

from tests.property.run_modules import try_module

COUNT = 40
# Traced strides that differ from the real ones.
PAST_FAULTS = [584, 733]


def test_random_modules():
    totals = Counter()
    for counts, fault in map(try_module, [*range(COUNT), *PAST_FAULTS]):
        assert not fault, fault
        totals += counts
    assert totals["telling"] >= 0.7 * COUNT
    assert totals["partitions"] >= COUNT and totals["with_state"] >= 5
