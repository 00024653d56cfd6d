"""Checks the page that maps the peers' names to ours against the code."""

import ast
import operator
import re
from pathlib import Path

import pytest

import worldbatch as wb
from docs.generate import ROOT
from tests.adapters.scene_folders import folder_of, street
from worldbatch.cli import COMMANDS, bench, evaluation_drive, imitation, train
from worldbatch.core import registry
from worldbatch.rigid.simulation import Simulation, SimulationSettings

PAGE = (ROOT / "docs/moving.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## (.+?)\n(.*?)(?=^## |\Z)", PAGE))
COMMAND_FLAGS = (
    wb.TrainConfig,
    train.TrainFlags,
    evaluation_drive.DriveEvalFlags,
    imitation.ImitationFlags,
    bench.RigidFlags,
)
ADAPTERS = {"JaxPhysics": "jax", "RslRlEnv": "rsl_rl"}
# The task of each section, and the options that its names come on top of.
TASKS = {
    "GPUDrive": ("drive", {"preset": "gpudrive", "towns": 1}),
    "PufferDrive": ("drive", {"preset": "pufferdrive", "towns": 1}),
    "PPO": ("drive", {}),
    "MuJoCo Warp": ("legged", {}),
    "Online-3D-BPP-DRL": ("pack", {}),
}


def is_ours(code, task, usual):
    family = registry.task(task).env
    options = family.options_type.hints() | (SimulationSettings.hints() if task == "legged" else {})
    if code.startswith("worldbatch "):
        flags = re.findall(r"--\S+", code)
        return code.split()[1] in COMMANDS and all(is_ours(flag, task, usual) for flag in flags)
    if flag := re.match(r"--([\w-]+)", code):
        name = flag[1].replace("-", "_")
        return name in options or any(name in kind.hints() for kind in COMMAND_FLAGS)
    if key := re.fullmatch(r'info\["(\w+)"\]', code):
        return key[1] in {"active", *family.describe(family.options_type.parse(usual)).info}
    if call := re.match(r"(env|simulation|wb)\.([\w.]+)", code):
        owner = {"env": family, "simulation": Simulation, "wb": wb}[call[1]]
        if call[2].startswith("layout."):
            owner, call = wb.Layout, re.match(r"(env.layout)\.(\w+)", code)
        return operator.attrgetter(call[2])(owner) is not None
    if call := re.fullmatch(r"(JaxPhysics|RslRlEnv)\(\w+\)(\.\w+)?", code):
        module = pytest.importorskip(f"worldbatch.adapters.{ADAPTERS[call[1]]}")
        return operator.attrgetter(call[1] + (call[2] or ""))(module) is not None
    name, _, value = code.partition("=")
    if value:
        return wb.plan(task, **usual | {name: ast.literal_eval(value)}).total_bytes > 0
    return name in options


@pytest.mark.parametrize("section", SECTIONS)
def test_every_name_in_our_column_exists(section):
    rows = [line.split("|") for line in SECTIONS[section].splitlines() if line.startswith("| ")]
    codes = [code for row in rows for code in re.findall(r"`(.+?)`", row[2])]
    assert len(codes) > 10
    assert [code for code in codes if not is_ours(code, *TASKS[section])] == []


def test_the_code_of_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_of(Path("waymo"), street(2), street(3))
    shapes = []
    for block in re.findall(r"(?s)```python\n(.*?)```", PAGE):
        exec(block, names := {})
        shapes.append(tuple(names["obs"].shape))
    assert shapes == [(2, 64, 2984), (64, 1848)]
