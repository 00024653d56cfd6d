"""The trainer's defaults for driving, tuned for twenty seconds to ten minutes on two cores."""

from typing import Any

TRAINING: dict[str, Any] = {
    "hidden": (96, 64),
    "slot_channels": (32, 16, 32),
    "separate_critic": False,
    "batch_size": 32_768,
    "minibatch_size": 4096,
    "epochs": 1,
    "update_share": 0.4,
    "gae_lambda": 0.9,
    "reward_scale": 0.5,
    "learning_rate": 0.004,
    "muon_rate": 0.015,
    "env": {
        "num_envs": 2048,
        "towns": 64,
        "mirroring": 0.5,
        "latest_start": 20,
        "jitter": 0.5,
        "added_cars": 12,
        "safety_margin": 0.3,
        "rewards": {
            "goal": 2.0,
            "step": -0.003,
            "collision": -6.0,
            "off_road": -6.0,
            "late": -0.3,
            "reversing": -0.003,
            "acceleration": -0.0007,
            "cornering": -0.0007,
            "off_lane": -0.007,
        },
    },
}
