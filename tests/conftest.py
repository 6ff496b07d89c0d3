import pytest

pytest.register_assert_rewrite("tests.support")

from tests.converter.stand_in import StandIn  # noqa: E402
from tests.support.builder import Builder  # noqa: E402


@pytest.fixture
def b():
    return Builder()


@pytest.fixture
def converter(tmp_path):
    # Nothing may go through a shell.
    return StandIn(tmp_path / "the sdk é; exit")
