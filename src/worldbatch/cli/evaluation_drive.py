"""`worldbatch eval drive`, which has flags of its own."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from worldbatch.cli import drive_reports, output
from worldbatch.cli.eval_protocols import protocol_of
from worldbatch.cli.evaluation import (
    EvalFlags,
    PolicyMaker,
    choose_policy,
    policy_of_flags,
    summary,
    training_of,
)
from worldbatch.cli.filming import filming
from worldbatch.cli.flags import Given, parse_task
from worldbatch.core.env import BatchEnv
from worldbatch.core.registry import Task
from worldbatch.drive import DriveOptions
from worldbatch.drive.actions import DYNAMICS
from worldbatch.drive.evaluation import RolloutFile, Survey
from worldbatch.evaluate import Clip, MixedPolicy, Report, evaluate, share_rows
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Probability

_SCENES_IN_JSON = 1000  # beyond which they are listed only on request
# Flags that mean nothing without one of some others.
_NEEDS = {
    "scene": ("video", "html"),
    "repeat": ("video", "html"),
    "observer": ("video", "html"),
    "agent": ("scene",),
    "other_share": ("other_policy",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DriveEvalFlags(EvalFlags):
    """Score a driving policy. Training aids are off and infractions end nothing, unless asked."""

    by_scene: bool = False
    """List the rates of every scene."""
    worst: Annotated[int, Meta(ge=0)] = 3
    """List this many of the scenes in which the largest share of agents failed."""
    # Not optional, since a scene may be called None.
    scene: str = ""
    """The scene to film, by its name or scenario id."""
    agent: int | None = None
    """Among humans, the id of the agent to film in that scene. By default its first."""
    observer: int | None = None
    """The id of the agent whose observation is drawn. By default --html picks one."""
    repeat: Annotated[int, Meta(ge=0)] = 0
    """Which of the repeats to film, from 0."""
    among_humans: bool = False
    """Score each agent in a world of its own, in which all others replay their logs."""
    realism: bool = False
    """Compare how the controlled agents move with their logs."""
    rollouts: str | None = None
    """Save every object's poses in every repeat, to this .parquet or .csv file."""
    other_policy: str | None = None
    """A second policy, which drives a share of each scene's agents."""
    other_share: Probability = 0.5
    """The share of the agents that the second policy drives."""
    beside: tuple[str, ...] = ()
    """More policies to score on the same scenes, each in an env with its own settings."""


def run(arguments: Sequence[str]) -> None:
    task, (given, asked) = parse_task("eval", arguments, DriveEvalFlags)
    flags = DriveEvalFlags.parse(given)
    _check_together(flags, given)
    policy_for, options = policy_of_flags(task, flags, asked)
    training = training_of(policy_for)
    if flags.other_policy is not None:
        policy_for, options = _mix(task, flags, flags.other_policy, asked, policy_for, options)
    # Each policy would otherwise bring the data of its own training.
    names = *DriveOptions.DATA, "seed"
    same_data = {name: options.get(name, getattr(DriveOptions, name)) for name in names}
    rivals = [
        (name, *choose_policy(task, name, asked | same_data, flags.deterministic))
        for name in flags.beside
    ]

    with contextlib.ExitStack() as stack:
        file = None if flags.rollouts is None else stack.enter_context(RolloutFile(flags.rollouts))
        survey = Survey(among_humans=flags.among_humans, realism=flags.realism, rollouts=file)
        world = survey.find(flags.scene, flags.agent) if "scene" in given else flags.world
        if clip := stack.enter_context(filming(flags.video, flags.html, observer=flags.observer)):
            clip = Clip(clip.record, world, flags.repeat)
        report = evaluate(task.env, options, policy_for, flags.repeats, clip, survey)
        realism = survey.realism() if flags.realism else None

    beside = []
    for name, maker, own in rivals:
        watcher = Survey(among_humans=flags.among_humans)
        beside.append((name, evaluate(task.env, own, maker, flags.repeats, watcher=watcher)))
    scenes = survey.scenes()
    listed = flags.by_scene or (flags.json and len(scenes) <= _SCENES_IN_JSON)
    findings = drive_reports.Findings(
        report=report,
        policies=[name for name in (flags.policy, flags.other_policy) if name is not None],
        among_humans=flags.among_humans,
        on_training_scenes=training is not None and _was_trained_on(training, report, survey),
        scenes=scenes if listed else None,
        worst=survey.worst(flags.worst),
        realism=realism,
        rollouts=file,
        beside=beside,
    )
    if flags.json:
        output.print_json(summary(task, flags.policy, report) | drive_reports.as_json(findings))
    else:
        drive_reports.print_findings(findings)


def _was_trained_on(training: Any, report: Report, survey: Survey) -> bool:
    """Compare scenes by content, or by path where a checkpoint holds no keys of them."""
    if training.data_keys:
        return any(int(key, 16) in survey.data_keys for key in training.data_keys.split())
    trained = training.env.options
    scored = report.options.as_dict()
    if "scenes" in trained and trained["scenes"] is None:
        return scored["scenes"] is None and scored["seed"] == trained["seed"]
    pairs = itertools.product(_paths(trained.get("scenes")), _paths(scored["scenes"]))
    return any(one.is_relative_to(other) or other.is_relative_to(one) for one, other in pairs)


def _paths(scenes: Any) -> list[Path]:
    listed = scenes if isinstance(scenes, list | tuple) else [scenes]
    return [expanded(each).resolve() for each in listed if isinstance(each, str | Path)]


def _check_together(flags: DriveEvalFlags, given: Given) -> None:
    def spelt(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    for name, needed in _NEEDS.items():
        if name in given and all(given.get(each) is None for each in needed):
            meaning = DriveEvalFlags.help()[name].lower().partition(".")[0]
            raise InputError(f"{spelt(name)} ({meaning}) needs {' or '.join(map(spelt, needed))}")
    if {"scene", "world"} <= given.keys():
        raise InputError("--scene and --world both pick what to film; give one")
    if flags.among_humans and flags.other_policy is not None:
        raise InputError("--among-humans leaves one agent in a world, so --other-policy meets none")


def _mix(
    task: Task,
    flags: DriveEvalFlags,
    other: str,
    asked: Given,
    first_for: PolicyMaker,
    first_options: Given,
) -> tuple[PolicyMaker, Given]:
    """Return what makes the mix for an env, and the options of the first trained policy."""
    for name in flags.policy, other:
        if name in protocol_of(task).built_in_policies:
            raise InputError(
                f"the policy {name} drives every row of an env, so it cannot be mixed with "
                "--other-policy; --among-humans scores a policy among logs"
            )
    other_for, other_options = choose_policy(task, other, asked, flags.deterministic)
    options = other_options if flags.policy == "random" else first_options
    # Attaching a policy checks the shape of its actions, and not what they mean.
    for name in "dynamics", "action_type", *DYNAMICS[DriveOptions.parse(options).dynamics].grids:
        values = [each[name] for each in (first_options, other_options) if name in each]
        if len(values) == 2 and values[0] != values[1]:
            raise InputError(
                f"{flags.policy} and {other} do not fit the same env: they were trained with "
                f"{name}={values[0]} and {name}={values[1]}"
            )

    def mixed_for(env: BatchEnv) -> MixedPolicy:
        first = first_for(env)
        try:
            second = other_for(env)
        except InputError as error:
            raise InputError(f"--other-policy {other}: {error}") from None
        return MixedPolicy([first, second], share_rows(env, flags.other_share))

    return mixed_for, options
