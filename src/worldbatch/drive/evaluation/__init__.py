"""Driving's own reports. A `Survey` gathers them, as the watcher of `evaluate.evaluate`."""

from worldbatch.drive.evaluation.distributions import Comparison
from worldbatch.drive.evaluation.finder import SceneFinder
from worldbatch.drive.evaluation.rates import Episode, SceneRates
from worldbatch.drive.evaluation.realism import Realism
from worldbatch.drive.evaluation.rollout_file import RolloutFile
from worldbatch.drive.evaluation.survey import Survey

__all__ = ["Comparison", "Episode", "Realism", "RolloutFile", "SceneFinder", "SceneRates", "Survey"]
