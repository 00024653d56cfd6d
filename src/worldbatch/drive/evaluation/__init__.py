"""Driving's own reports. A `Survey` gathers them, as the watcher of `evaluate.evaluate`."""

from worldbatch.drive.evaluation.realism import Comparison, Realism
from worldbatch.drive.evaluation.rollout_file import RolloutFile
from worldbatch.drive.evaluation.scene_metrics import Episode, SceneRates
from worldbatch.drive.evaluation.survey import SceneFinder, Survey

__all__ = ["Comparison", "Episode", "Realism", "RolloutFile", "SceneFinder", "SceneRates", "Survey"]
