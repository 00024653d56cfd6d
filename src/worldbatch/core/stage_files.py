"""Runs a user's file of stages."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from worldbatch.util.errors import InputError

TERM_OPTIONS = ("rewards", "terminations", "observations")


def load_stages(path: Path) -> dict[str, Any]:
    """Run the file as it is now, with its folder importable, and return the names it defines."""
    module = ModuleType(f"worldbatch_stages_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
    for name in TERM_OPTIONS:
        if not isinstance(vars(module).get(name, {}), dict):
            raise InputError(f"{path}: {name} must be a dict, as the env option of that name is")
    return vars(module)
