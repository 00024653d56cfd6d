"""Thousands of simulated worlds, stepped at once for reinforcement learning."""

import importlib
from types import ModuleType

from worldbatch.api import load_policy, make, plan, register, train
from worldbatch.core import random
from worldbatch.core.blueprint import Blueprint
from worldbatch.core.env import BatchEnv
from worldbatch.core.episodes import Model, State
from worldbatch.core.layout import Feature, Layout, Part
from worldbatch.core.metrics import Metric
from worldbatch.core.options import Options
from worldbatch.jit.stage import per_row, per_world, stage
from worldbatch.jit.tables import Bools, Floats, Ints, array
from worldbatch.learn.config import TrainConfig
from worldbatch.runtime.cuda.arrays import DeviceArray
from worldbatch.util.errors import Error, InputError, OutOfMemory, TrainingError

__all__ = [
    "BatchEnv",
    "Blueprint",
    "Bools",
    "DeviceArray",
    "Error",
    "Feature",
    "Floats",
    "InputError",
    "Ints",
    "Layout",
    "Metric",
    "Model",
    "Options",
    "OutOfMemory",
    "Part",
    "State",
    "TrainConfig",
    "TrainingError",
    "array",
    "load_policy",
    "make",
    "per_row",
    "per_world",
    "plan",
    "random",
    "register",
    "stage",
    "train",
]

_LAZY_PACKAGES = ("drive", "pack", "rigid", "view")


def __getattr__(name: str) -> ModuleType:
    if name not in _LAZY_PACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
