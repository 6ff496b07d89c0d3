import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.builder import Builder  # noqa: E402


@pytest.fixture
def b():
    return Builder()
