import tarfile

import pytest

from tests.deploy.browser import browser, page  # noqa: F401
from tests.deploy.tools import DEPLOY, output_of


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """The tarball's folder, somewhere else than where it was made."""
    folder = tmp_path_factory.mktemp("dépôt with spaces")
    with tarfile.open(output_of(DEPLOY / "package", tmp_path_factory.mktemp("dist")).strip()) as archive:
        archive.extractall(folder, filter="data")
    (top,) = folder.iterdir()
    return top
