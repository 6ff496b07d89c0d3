import os

import pytest
import torch

from tests.support.daemon import NFORGED


@pytest.fixture(autouse=True, scope="package")
def _private_daemon(tmp_path_factory):
    """It is found on PATH, and has a cache of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{NFORGED.parent}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in [name for name in os.environ if name.startswith("NFORGE_") and name != "NFORGE_BIN"]:
            patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
