"""What the interfaces of other libraries have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space, flatdim

from worldbatch.core.env import BatchEnv, Info
from worldbatch.jit.tables import Bools, Floats
from worldbatch.util.errors import InputError

_MOST_RESETS = 100


def fixed_options(interface: str, given: Mapping[str, Any], **fixed: Any) -> dict[str, Any]:
    """Return the user's options with those that an interface needs. Refuse any that clash."""
    for name, value in (fixed | {"device": "cpu"}).items():
        if name in given and not (isinstance(given[name], type(value)) and given[name] == value):
            raise InputError(
                f"{name}={given[name]!r:.80}: {interface} needs {name}={value!r}; "
                "leave it out, or use worldbatch.make"
            )
    return {**given, **fixed}


def native_env(interface: str, env: object) -> BatchEnv:
    if not isinstance(env, BatchEnv):
        raise InputError(
            f"{interface} takes an env of worldbatch.make, without wrappers, not {env!r:.80}"
        )
    return env


def start_episode(batch: BatchEnv, seed: int | None) -> tuple[Floats, Info]:
    """Reset a batch of one world, again if no row could start: a random start can be blocked."""
    for attempt in range(_MOST_RESETS):
        obs, info = batch.reset(seed=None if attempt else seed)
        if info["active"].any():
            return obs, info
    raise InputError(f"with these options no row could start, in {_MOST_RESETS} resets")


def row_infos(info: Info, rows: Any) -> list[Info]:
    """Return a dict for each of some rows, with Python's numbers and copies of arrays."""
    picked = [array[rows] for array in info.values()]
    columns = [array.tolist() if array.ndim == 1 else array for array in picked]
    if not columns:
        return [{} for _ in rows]
    return [dict(zip(info, values, strict=True)) for values in zip(*columns, strict=True)]


def action_masks(info: Info, space: Space[Any]) -> Bools:
    """Return the legal actions as sb3-contrib takes them, `[rows, choices]`."""
    if isinstance(space, Box):
        raise InputError(f"only discrete actions have masks, and these are {space}")
    if "action_mask" in info:
        return np.array(info["action_mask"], bool)
    return np.ones((len(info["active"]), flatdim(space)), bool)


def checked_action(name: str, action: Any, space: Space[Any]) -> Any:
    """Return one row's action as an array. The batch checks its type and its range."""
    try:
        array = np.asarray(action)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array on the CPU: {error}") from None
    if array.shape != space.shape:
        raise InputError(f"{name} has the shape {array.shape}, not {space.shape}")
    return array


def first_frame(batch: BatchEnv) -> Any:
    """Return a picture of a batch's first world, or None without a `render_mode`."""
    frames = batch.render() if batch.render_mode else None
    return frames[0] if frames else None
