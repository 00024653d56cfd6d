"""Many scenes in one folder, ready to be stepped. `docs/reference/datasets.md` has the format."""

from worldbatch.drive.store.format import is_store
from worldbatch.drive.store.reader import Store, StoredScene, StoredScenes

__all__ = ["Store", "StoredScene", "StoredScenes", "is_store"]
