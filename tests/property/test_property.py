from collections import Counter

from tests.property.run import BATCH, check_isolated

COUNT = 1000


def test_random_graphs():
    totals = Counter()
    for first in range(0, COUNT, BATCH):
        reports, counts = check_isolated(range(first, first + BATCH))
        assert not reports, reports[0][1]
        totals += counts
    assert totals["partitions"] > COUNT / 2
    assert totals["tiled"] > COUNT / 5
    # The wider tolerance is for the few graphs that magnify rounding, and for norms and attention.
    assert totals["plain"] >= 0.7 * COUNT
    assert totals["plain_within_one_step"] >= 0.9 * totals["plain"]
