"""Rollouts of any task, and their reports."""

from worldbatch.evaluate.policies import MixedPolicy, Policy, RandomPolicy, share_rows
from worldbatch.evaluate.rollouts import Clip, Report, Watcher, evaluate
from worldbatch.evaluate.speed import Speed, measure_speed

__all__ = [
    "Clip",
    "MixedPolicy",
    "Policy",
    "RandomPolicy",
    "Report",
    "Speed",
    "Watcher",
    "evaluate",
    "measure_speed",
    "share_rows",
]
