"""Runs small evaluations under a survey."""

import numpy as np

from tests.drive.scenes import COAST
from worldbatch.drive import DriveEnv
from worldbatch.drive.evaluation import Survey
from worldbatch.evaluate import evaluate

BRAKE = (0, 6)  # at 4 m/s²


def holding(*actions):
    """Hold one action through each repeat, and in each batch start with the first again."""

    def policy_for(env):
        repeat = -1

        def policy(obs, info):
            nonlocal repeat
            repeat += bool(info["episode_start"].all())
            return np.tile(actions[repeat % len(actions)], (len(obs), 1))

        return policy

    return policy_for


def surveyed(scenes, *actions, options=(), **wanted):
    """Play one repeat for each action, or else coast once. Return the survey and the report."""
    survey, actions = Survey(**wanted), actions or [COAST]
    options = {"scenes": scenes, **dict(options)}
    return survey, evaluate(DriveEnv, options, holding(*actions), len(actions), watcher=survey)
