import shutil

import pytest

from .support import RELEASE, Command


@pytest.fixture
def cli(tmp_path):
    """The binary, in an empty folder."""
    return Command(tmp_path)


@pytest.fixture
def project(tmp_path):
    """The binary, in a folder with copies of the release's configs and inputs."""
    for name in ("configs", "inputs"):
        shutil.copytree(RELEASE / name, tmp_path / name)
    return Command(tmp_path)


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The binary, in one copy of all that the release saved, for commands that change none of it."""
    return Command(shutil.copytree(RELEASE, tmp_path_factory.mktemp("archive") / "release"))
