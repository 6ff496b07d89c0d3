import pytest

from tests.load import fleet


def test_each_conversion_runs_once(tmp_path):
    assert sum(fleet.conversions(tmp_path, 100)["runs_by_replica"]) == 100


@pytest.mark.parametrize("scenario", [fleet.replica_killed, fleet.valkey_killed, fleet.rolling_restart])
def test_no_request_fails(tmp_path, scenario):
    figures = scenario(tmp_path, 32)
    assert (figures["requests"] >= 64, figures["failed"]) == (True, 0), figures
