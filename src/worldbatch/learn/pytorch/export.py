"""Writes a policy as ONNX, with all else that is needed to run it."""

import dataclasses
import logging
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from worldbatch.core.layout import Layout
from worldbatch.learn.policy import Policy
from worldbatch.learn.pytorch.networks import Agent
from worldbatch.util.errors import InputError
from worldbatch.util.files import write_files

NETWORK = "policy.onnx"
FACTS = "policy.json"
FORMAT = "worldbatch-export"
VERSION = 1


class _Actor(nn.Module):
    """Maps the parts that the actor sees, side by side, to deterministic actions."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.inputs = Layout(tuple(agent.actor_parts))

    def forward(self, obs: Tensor) -> Tensor:
        given = self.inputs.slices
        columns = [
            obs[:, given[part.name]]
            if part.name in given
            else obs.new_zeros(obs.shape[0], part.width)
            for part in self.agent.layout
        ]
        distribution = self.agent.act(torch.cat(columns, dim=1), None, None)
        return distribution.to_action(distribution.mode())


def export(policy: Policy, folder: Path) -> list[Path]:
    """Write the network, its facts and the task's own files into a folder, and return them."""
    agent = policy.agent
    trained = policy.manifest.env
    if agent.choices or all(agent.hidden_shape):
        kind = "scores listed choices" if agent.choices else "is recurrent"
        raise InputError(f"{policy.path}: a policy that {kind} cannot be exported")
    task: dict[str, Any] = {}
    files: dict[str, bytes] = {}
    if trained.task and trained.files:
        with policy.make_env(num_envs=1) as env:
            task, files = env.deployment()
    agent.layout = trained.layout
    actor = _Actor(agent).eval()
    facts = {
        "format": FORMAT,
        "version": VERSION,
        "task": trained.task,
        "observation": [
            {"columns": [columns.start, columns.stop], **dataclasses.asdict(part)}
            for part, columns in zip(actor.inputs, actor.inputs.slices.values(), strict=True)
        ],
        "actions": trained.actions,
        **task,
    }
    files = {
        NETWORK: _as_onnx(actor),
        FACTS: msgspec.json.format(msgspec.json.encode(facts)),
        **files,
    }
    write_files(folder, files)
    return [folder / name for name in files]


def _as_onnx(actor: _Actor) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the operators of torchvision
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            actor,
            (torch.zeros(2, actor.inputs.width),),
            input_names=["obs"],
            output_names=["actions"],
            dynamic_shapes=({0: "rows"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return bytes(program.model_proto.SerializeToString())
