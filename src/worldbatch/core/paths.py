"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """Put the home folder for `~`. `Path.expanduser` would raise for a name such as `~draft`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
