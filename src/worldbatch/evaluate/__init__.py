"""Rollouts of any task, and their reports."""

from worldbatch.evaluate.hooks import Clip, Watcher
from worldbatch.evaluate.mixing import MixedPolicy, share_rows
from worldbatch.evaluate.policies import Policy, RandomPolicy
from worldbatch.evaluate.rollouts import Report, evaluate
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
