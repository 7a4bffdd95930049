import shutil

import pytest

from tests.release.interface import FROZEN


@pytest.fixture
def stored(tmp_path):
    """A copy of the frozen files in the working folder, without their microdeploy.toml."""
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    (tmp_path / "microdeploy.toml").unlink()
