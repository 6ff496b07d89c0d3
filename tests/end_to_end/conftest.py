import pytest

from tests.support.daemon import Daemon
from tests.support.samples import small_network


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path) as running:
        yield running


@pytest.fixture
def graph():
    return small_network().proto()
