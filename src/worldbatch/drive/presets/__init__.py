"""Presets: the rules, quirks and observation of another simulator, each in a module of its own.

The other modules hold what they share. The default rules reach them through `PRESETS` alone.
"""

from worldbatch.drive.presets import gpudrive, pufferdrive
from worldbatch.drive.presets.base import Preset

__all__ = ["PRESETS", "Preset"]

PRESETS: dict[str, Preset] = {each.name: each for each in (gpudrive.PRESET, pufferdrive.PRESET)}
