import pytest

from worldbatch.drive.loading import load_scenes


@pytest.fixture
def load(tmp_path):
    """Return the one scene of a file with this content, and a name that says nothing."""

    def load(content, name="file"):
        (tmp_path / name).write_bytes(content)
        (scene,) = load_scenes(tmp_path / name)
        return scene

    return load
