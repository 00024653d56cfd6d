"""Lists what the docs show: python -m tests.released.surface > tests/released/surface.txt"""

import contextlib
import dataclasses
import enum
import functools
import importlib
import inspect
import io
import re
import typing
from pathlib import Path
from unittest import mock

import worldbatch as wb
from worldbatch import cli
from worldbatch.core import registry
from worldbatch.core.options import Options
from worldbatch.jit.tables import Table

MODULES = ["", ".drive", ".drive.evaluation", ".pack", ".rigid", ".view", ".evaluate"]
ADAPTERS = ["gpudrive", "jax", "pettingzoo", "pufferdrive", "rsl_rl", "sb3"]
MODULES += [f".adapters.{name}" for name in ADAPTERS]
TASKS = [
    "drive",
    "selfplay",
    "legged",
    "pack",
    "pack_continuous",
    "pose",
    "reach",
    "pick",
    "track",
    "Hopper-v5",
]
COMMANDS = ["demo", "export", "convert", "pack", "view drive", "imitation drive", "bench rigid"]
COMMANDS += [f"{verb} {task}" for verb in ("train", "eval", "bench", "plan") for task in TASKS]
# What the docs offer to users' stages. A state's other fields are the kernels' own.
STAGE_FIELDS = {
    "worldbatch": "action clock cut_short episode_start obs steps_remaining",
    "worldbatch.drive": "x y heading cos sin speed acceleration sideways yaw_rate jerk "
    "sideways_jerk length width goal_x goal_y goal_distance progress collided off_road "
    "ran_red_light ran_stop_sign reached_goal",
    "worldbatch.pack": "heights items last_box volume count",
    "worldbatch.rigid.legged.tables": "qpos qvel qacc ctrl xpos xquat site_xpos site_xquat "
    "sensordata actuator_force contact_count contact_pair contact_push command steered gait_phase "
    "wanted_height applied_action previous_action up angular_velocity linear_velocity "
    "base_position base_height foot_height foot_speed scan has_fallen has_collided power "
    "velocity_error yaw_error",
}
# Classes whose objects users are handed, by module.
RETURNED = {
    "learn.policy": "Policy",
    "learn.ppo": "Minibatch",
    "rigid.legged.env": "LeggedEnv",
}
ROOT = Path(__file__).parents[2]


@functools.cache
def documented():
    """Return every word that the docs and the examples set as code."""
    pages = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    code = re.findall(r"(?s)```.*?```|`[^`]+`", pages)
    code += [path.read_text() for path in ROOT.glob("examples/*.py")]
    return set(re.findall(r"\w+", " ".join(code)))


def signature(function):
    """Spell the parameters without their types. Those that a call may leave out end in `=`."""
    try:
        found = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in found.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare)).replace("=0", "=")


def members(kind):
    """Return the public names that this class declares itself, or that a base of ours does."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("worldbatch")]
    own = [base for base in ours if base is kind or base.__name__ not in wb.__all__]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}
    return sorted(name for name in names if not name.startswith("_"))


def describe(path, value):
    """Options, and the fields that stages may read, have lines of their own."""
    is_class, is_enum = isinstance(value, type), isinstance(value, enum.EnumType)
    if ".evaluat" in path and path.rpartition(".")[2] not in documented():
        return  # these two packages also export what the command line needs
    if typing.get_origin(value) or (is_class and issubclass(value, Options | Table)):
        yield path
        return
    yield f"{path}{'' if is_enum else signature(value)}"
    is_whole = is_enum or ".adapters." in path  # an adapter's names are those of its peer
    for name in members(value) if is_class else ():
        if is_whole or name in documented():
            member = getattr(value, name, None)
            yield f"{path}.{name}{signature(member) if inspect.isroutine(member) else ''}"


def flags(command):
    with (
        mock.patch.dict("os.environ", COLUMNS="500"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        cli.main([*command.split(), "--help"])
    return sorted(set(re.findall(r"(?m)^\W{,3}(--[a-z][a-z0-9-]*)", printed.getvalue())))


def surface():
    for suffix in MODULES:
        module = importlib.import_module(f"worldbatch{suffix}")
        for name in module.__all__:
            yield from describe(f"wb{suffix}.{name}", getattr(module, name))
    for module, name in RETURNED.items():
        yield from describe(name, getattr(importlib.import_module(f"worldbatch.{module}"), name))
    for module, names in STAGE_FIELDS.items():
        state = importlib.import_module(module).State
        yield from (f"{module}.State.{name}" for name in names.split() if name in state.fields)
    options = {}
    for task in TASKS:
        fields = dataclasses.fields(registry.task(task).env.options_type)
        options[task] = {f"--{field.name.replace('_', '-')}" for field in fields}
        for field in fields:
            default = "" if field.default is dataclasses.MISSING else repr(field.default)
            yield f"make({task!r}, {field.name}={default:.60})"
    for command in COMMANDS:
        # A task's options are pinned above, so here they stand as one word.
        found, own = set(flags(command)), options.get(command.split()[-1], set())
        listed = " OPTIONS" * (len(found & own) > len(own) / 2)
        yield f"worldbatch {command}{listed}"
        yield from (
            f"worldbatch {command} {flag}" for flag in sorted(found - own if listed else found)
        )


if __name__ == "__main__":
    print("\n".join(surface()))
