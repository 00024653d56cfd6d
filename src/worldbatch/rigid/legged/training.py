"""The trainer's defaults for walking."""

from typing import Any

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
