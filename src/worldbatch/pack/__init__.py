"""Online 3D bin packing: `worldbatch.make("pack")`, and `Packer` for one box at a time."""

from worldbatch.pack.boxes import Box
from worldbatch.pack.continuous.env import ContinuousEnv
from worldbatch.pack.env import PackEnv
from worldbatch.pack.exact.planning import plan_boxes
from worldbatch.pack.online.packer import Packer, Placement
from worldbatch.pack.options import ContinuousOptions, PackOptions
from worldbatch.pack.tables import Model, State

__all__ = [
    "Box",
    "ContinuousEnv",
    "ContinuousOptions",
    "Model",
    "PackEnv",
    "PackOptions",
    "Packer",
    "Placement",
    "State",
    "plan_boxes",
]
