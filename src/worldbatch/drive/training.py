"""The trainer's defaults for driving, tuned for one to ten minutes on two cores."""

from typing import Any

TRAINING: dict[str, Any] = {
    "hidden": (96, 64),
    "slot_channels": (32, 16, 32),
    "separate_critic": False,
    "batch_size": 65_536,
    "minibatch_size": 8192,
    "epochs": 1,
    "update_share": 0.4,
    "gae_lambda": 0.85,
    "reward_scale": 0.5,
    "learning_rate": 0.004,
    "muon_rate": 0.015,
    "env": {
        "num_envs": 4096,
        "towns": 64,
        # A car that respawns is out of step with the replayed objects, which do not react.
        "on_finish": "idle",
        "mirroring": 0.5,
        "latest_start": 20,
        "jitter": 0.5,
        "added_cars": 12,
        "safety_margin": 0.3,
        "rewards": {
            "goal": 2.0,
            "step": -0.003,
            "collision": -3.0,
            "off_road": -4.0,
            "late": -0.15,
            "reversing": -0.003,
            "acceleration": -0.0007,
            "cornering": -0.0007,
            "off_lane": -0.007,
        },
    },
}
