"""The trainer's defaults for self-play."""

from typing import Any

from worldbatch.drive import training

TRAINING: dict[str, Any] = training.TRAINING | {
    "hidden": (128, 64),
    "slot_channels": (32, 8, 16),
    "gamma": 0.98,
    "reward_scale": 0.4,
    "entropy_weight": 0.015,
    "final_entropy_weight": 0.005,  # with less, cars never try braking harder than they usually do
    "env": {
        "num_envs": 2048,
        "cars": 64,
        "towns": 64,
        "time_step": 0.3,
        "episode_length": 600,
        "safety_margin": 0.4,
    },
}
