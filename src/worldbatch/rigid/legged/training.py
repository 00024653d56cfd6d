"""The trainer's defaults for walking."""

from typing import Any

from worldbatch.rigid.task.options import TaskOptions

TRAINING: dict[str, Any] = {
    "env": {"num_envs": 256},
    "hidden": (128, 64),
    "critic_hidden": (128, 64),
    "activation": "elu",
    "batch_size": 4096,
    "minibatch_size": 1024,
    "epochs": 4,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "reward_scale": 0.01,
    "entropy_weight": 0.0,
    "action_std": 0.15,
    "final_action_std": 0.025,
    "learning_rate": 0.001,
    "muon_rate": 0.008,
    "anneal": 1.0,
}

# A body with muscles learns to walk forward. No hardware awaits its policy, so nothing is hidden
# from it or randomised.
FOR_MUSCLES: dict[str, Any] = {
    "env": {
        "command_centre": (0.8, 0.0, 0.0),
        "command_range": (0.4, 0.1, 0.3),
        "standing_share": 0.0,
        "synergies": True,
        "rewards": {
            "pattern": -15.0,
            "pose": 0.0,
            "velocity": 4.0,
            "velocity_error": -2.0,
            "fall": -50.0,
        },
        "moving_starts": 0.8,
        "episode_length": 250,
        "history": 1,
        "actor_sees": ("velocity",),
        **TaskOptions.WITHOUT_AIDS,
    },
    "gamma": 0.985,
    "gae_lambda": 0.9,
    "final_action_std": 0.05,
    "muon_rate": 0.005,
}
