from tests.property.run import BATCH, check_isolated


def test_random_graphs():
    checked = 0
    for first in range(0, 1000, BATCH):
        reports, totals = check_isolated(range(first, first + BATCH))
        assert not reports, reports[0][1]
        checked += totals["partitions"]
    assert checked > 500
