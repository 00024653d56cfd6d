"""Chooses between the native learner and torch's, and makes torch's without loading it early."""

from dataclasses import replace
from typing import TYPE_CHECKING

from worldbatch.core.layout import Layout
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.network_spec import reason_for_torch
from worldbatch.learn.ppo import ExtraLoss, Learner
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import TrainingEnv
from worldbatch.util import machine
from worldbatch.util.errors import InputError, require

if TYPE_CHECKING:
    from torch import nn


def why_torch(
    layout: Layout, config: TrainConfig, *, has_module: bool = False, has_extra_loss: bool = False
) -> str | None:
    """Name the setting for which a run takes the torch learner, or return None for the native."""
    reason = reason_for_torch(layout, config, has_module=has_module)
    if has_extra_loss:
        reason = "extra_loss="
    elif config.device != "cpu":
        reason = f"device={config.device!r}"
    elif config.precision == "bfloat16":
        reason = "precision='bfloat16'"
    if reason and config.learner == "native":
        raise InputError(f"learner='native' does not cover {reason}; use learner='auto' or 'torch'")
    return "learner='torch'" if config.learner == "torch" else reason


def require_library(config: TrainConfig) -> None:
    """Say that torch is missing before an env is compiled, if the config alone needs it."""
    if why_torch(Layout(()), replace(config, ignored_parts=())):
        require("torch", "train")


def count_threads(config: TrainConfig) -> int:
    return config.threads or machine.usable_cores()


def torch_learner(
    env: TrainingEnv,
    signature: EnvSignature,
    config: TrainConfig,
    device: str,
    network: "nn.Module | None",
    extra_loss: ExtraLoss | None,
) -> Learner:
    from worldbatch.learn.pytorch.learner import TorchLearner
    from worldbatch.learn.pytorch.networks import build_agent

    agent = build_agent(signature, config, network).to(device)
    return TorchLearner(env, agent, config, count_threads(config), extra_loss)
