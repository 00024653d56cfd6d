"""The trainer's defaults for packing."""

from typing import Any

from worldbatch.pack.options import PackOptions

MANY_SLOTS = 128  # enough for the rules that allow overhangs

TRAINING: dict[str, Any] = {
    "env": {"num_envs": 1024, "placement_slots": 24},
    # Each candidate is scored from its own features alone, so a policy runs on any bin.
    "hidden": (),
    "ignored_parts": ("heights", "items"),
    "choice_hidden": (32, 32),
    "slot_channels": (32,),
    "critic_hidden": (64, 64),
    "batch_size": 16_384,
    "minibatch_size": 2048,
    "epochs": 1,
    "update_share": 0.5,
    "gamma": 1.0,
    "gae_lambda": 0.95,
    "reward_scale": 0.2,
    "entropy_weight": 0.01,
    "learning_rate": 0.008,
    "muon_rate": 0.02,
    "anneal": 1.0,
}
CONTINUOUS = TRAINING | {"env": {"num_envs": 1024}, "ignored_parts": ("items",)}


def changes_for(options: PackOptions) -> dict[str, Any]:
    """Return what these options change. To drop candidates would cost a point."""
    if options.stability == "paper":
        return {}
    return {"env": {"placement_slots": MANY_SLOTS}}
