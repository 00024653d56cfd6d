"""Many scenes in one folder, ready to be stepped. `docs/reference/datasets.md` has the format."""

from worldbatch.drive.store.layout import is_store
from worldbatch.drive.store.reading import Store, StoredScene, StoredScenes

__all__ = ["Store", "StoredScene", "StoredScenes", "is_store"]
