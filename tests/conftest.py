import os

import pytest

# Every compile of every test has its program checked after each pass.
os.environ["NFORGE_VERIFY_PASSES"] = "1"
pytest.register_assert_rewrite("tests.support")

from tests.converter.stand_in import StandIn  # noqa: E402
from tests.support.builder import Builder  # noqa: E402
from tests.support.certificates import issue  # noqa: E402
from tests.support.samples import small_network  # noqa: E402
from tests.support.valkey import Valkey  # noqa: E402


@pytest.fixture
def b():
    return Builder()


@pytest.fixture
def converter(tmp_path):
    # Nothing may go through a shell.
    return StandIn(tmp_path / "the sdk é; exit")


@pytest.fixture
def graph():
    return small_network().proto()


@pytest.fixture
def pki(tmp_path):
    for name, authority in [("ca", None), ("other", None), ("server", "ca"), ("alice", "ca"), ("forged", "other")]:
        issue(tmp_path, name, authority)
    return tmp_path


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server
