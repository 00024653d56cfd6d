"""`worldbatch eval drive`, which has flags and reports of its own."""

import contextlib
import dataclasses
import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from worldbatch.cli import output
from worldbatch.cli.evaluation import (
    EvalFlags,
    PolicyMaker,
    choose_policy,
    format_metric,
    manifest_of,
    metrics_as_json,
    policy_of_flags,
    print_report,
    protocol_of,
    summary,
)
from worldbatch.cli.flags import Given, flag_name, parse_task
from worldbatch.cli.recording import recording
from worldbatch.core.env import BatchEnv
from worldbatch.core.registry import Task
from worldbatch.drive import DriveOptions
from worldbatch.drive.actions import DYNAMICS
from worldbatch.drive.evaluation import Realism, RolloutFile, SceneRates, Survey
from worldbatch.evaluate import Clip, MixedPolicy, Report, evaluate, share_rows
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded
from worldbatch.util.settings import Probability

_SCENES_IN_JSON = 1000  # beyond which they are listed only on request
_SCENE_RATES = [
    f"{kind}_rate"
    for kind in ("goal", "collision", "off_road", "wrong_way", "red_light", "stop_sign")
]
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
    """Evaluate a driving policy. By default without training aids, and infractions end nothing."""

    by_scene: bool = False
    """List the rates of every scene."""
    worst: Annotated[int, Meta(ge=0)] = 3
    """List this many of the scenes in which the largest fraction of agents failed."""
    # Not optional, since a scene may be called None.
    scene: str = ""
    """The scene to record, by its name or scenario id."""
    agent: int | None = None
    """With --among-humans, the id of the agent to record in that scene. By default its first."""
    observer: int | None = None
    """The id of the agent whose observation is drawn. By default --html picks one."""
    repeat: Annotated[int, Meta(ge=0)] = 0
    """Which of the repeats to record, from 0."""
    among_humans: bool = False
    """Log replay: evaluate each agent in a world of its own, in which all others follow the log."""
    realism: bool = False
    """Compare agents with their logs: ADE, FDE, and Wasserstein distances of their kinematics."""
    rollouts: str | None = None
    """Save every object's poses in every repeat, to this .parquet or .csv file."""
    other_policy: str | None = None
    """Cross-play: a second policy, which drives a fraction of each scene's agents."""
    other_share: Probability = 0.5
    """The fraction of the agents that the second policy drives."""
    beside: tuple[str, ...] = ()
    """Baseline policies to evaluate on the same scenes, each in an env with its own settings."""


@output.warnings_once()  # each policy of --beside loads the same scenes again
def run(arguments: Sequence[str]) -> None:
    task, (given, asked) = parse_task("eval", arguments, DriveEvalFlags)
    flags = DriveEvalFlags.parse(given)
    _check_together(flags, given)
    policy_for, options = policy_of_flags(task, flags, asked)
    training = manifest_of(policy_for)
    if flags.other_policy is not None:
        policy_for, options = _mix(task, flags, flags.other_policy, asked, policy_for, options)
    # Each policy would otherwise bring the data of its own training.
    names = *DriveOptions.DATA, "seed"
    same_data = {name: options.get(name, getattr(DriveOptions, name)) for name in names}
    baselines = [
        (name, *choose_policy(task, name, asked | same_data, flags.deterministic))
        for name in flags.beside
    ]

    with contextlib.ExitStack() as stack:
        file = None if flags.rollouts is None else stack.enter_context(RolloutFile(flags.rollouts))
        survey = Survey(among_humans=flags.among_humans, realism=flags.realism, rollouts=file)
        world = survey.find(flags.scene, flags.agent) if "scene" in given else flags.world
        shown = f"scene {flags.scene}" if "scene" in given else f"world {flags.world}"
        title = f"{task.name}, policy {flags.policy}, {shown}"
        files = recording(flags.video, flags.html, observer=flags.observer, title=title)
        if clip := stack.enter_context(files):
            clip = Clip(clip.record, world, flags.repeat)
        report = evaluate(task.env, options, policy_for, flags.repeats, clip, survey)
        realism = survey.realism() if flags.realism else None

    beside = []
    for name, maker, own in baselines:
        watcher = Survey(among_humans=flags.among_humans)
        beside.append((name, evaluate(task.env, own, maker, flags.repeats, watcher=watcher)))
    scenes = survey.scenes()
    listed = flags.by_scene or (flags.json and len(scenes) <= _SCENES_IN_JSON)
    results = _Results(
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
        output.print_json(summary(task, flags.policy, report) | _as_json(results))
    else:
        _print_results(results)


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
    for name, needed in _NEEDS.items():
        if name in given and all(given.get(each) is None for each in needed):
            meaning = DriveEvalFlags.help()[name].lower().partition(".")[0]
            others = " or ".join(map(flag_name, needed))
            raise InputError(f"{flag_name(name)} ({meaning}) needs {others}")
    if {"scene", "world"} <= given.keys():
        raise InputError("--scene and --world both pick what to record; give one")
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Results:
    """What there is to print. None stands for a part that was not asked for."""

    report: Report
    policies: Sequence[str]
    among_humans: bool
    on_training_scenes: bool
    scenes: Sequence[SceneRates] | None
    worst: Sequence[SceneRates]
    realism: Realism | None
    rollouts: RolloutFile | None
    beside: Sequence[tuple[str, Report]]


def _as_json(results: _Results) -> dict[str, Any]:
    """Return the keys that driving adds to those of every task."""
    result: dict[str, Any] = {
        "among_humans": results.among_humans,
        "on_training_scenes": results.on_training_scenes,
        "worst_scenes": [_scene_as_json(scene) for scene in results.worst],
        "by_scene": results.scenes and [_scene_as_json(scene) for scene in results.scenes],
    }
    if len(results.policies) > 1:
        reports = results.report.by_policy()
        result["by_policy"] = [
            metrics_as_json(name, reports[index])
            if index in reports
            else {"policy": name, "episodes": 0}
            for index, name in enumerate(results.policies)
        ]
    if results.beside:
        result["beside"] = [
            metrics_as_json(name, report) | {"settings": report.options.as_dict()}
            for name, report in results.beside
        ]
    if results.realism:
        result["realism"] = dataclasses.asdict(results.realism)
    if results.rollouts:
        result["rollouts"] = {"file": str(results.rollouts.path), "lines": results.rollouts.lines}
    return result


def _print_results(results: _Results) -> None:
    report = results.report
    policies = results.policies
    print(f"settings: {output.describe(report.options)}\n")
    title = "drive among humans" if results.among_humans else "drive"
    print_report(f"{title}, policy {' with '.join(policies)}", report)
    if results.on_training_scenes:
        print(
            "\nThese scenes include the policy's own training scenes, which flatters it. "
            "Pass others with --scenes."
        )
    if len(policies) > 1:
        _print_policies(policies, report)
    if results.beside:
        _print_side_by_side([(" with ".join(policies), report), *results.beside])
    if results.realism:
        _print_realism(results.realism)
    if results.scenes:
        _print_scenes("scene", results.scenes)
    if results.worst:
        _print_scenes("worst scenes", results.worst)
        print("\nTo record one, run the same command with --video FILE and:")
        print("\n".join(f"  {_clip_flags(scene)}" for scene in results.worst))
    if results.rollouts:
        print(f"\nrollouts: {results.rollouts.path}, {results.rollouts.lines:,} lines")


def _clip_flags(scene: SceneRates) -> str:
    """Return the flags that pick a scene's worst episode. An odd name is quoted, as in POSIX."""
    episode = scene.worst_episode
    if scene.is_unique and scene.name.isprintable():
        quoted = shlex.quote(scene.name)
        flags = f"--scene={quoted}" if scene.name.startswith("-") else f"--scene {quoted}"
        if episode.agent is not None:
            flags += f" --agent {episode.agent}"
    else:
        flags = f"--world {episode.world}"
    return f"{flags} --repeat {episode.repeat}" if episode.repeat else flags


def _scene_as_json(scene: SceneRates) -> dict[str, Any]:
    return {
        "name": scene.name,
        "scenario_id": scene.scenario_id,
        "episodes": scene.episodes,
        "failure_rate": scene.failure_rate,
        **scene.means,
        "film": _clip_flags(scene),
    }


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    output.print_table([title.replace("_", " ") for title in header], rows, whole=True)


def _print_scenes(title: str, scenes: Sequence[SceneRates]) -> None:
    _print_table(
        (title, "episodes", "failed", *(name.removesuffix("_rate") for name in _SCENE_RATES)),
        [
            (
                scene.name,
                str(scene.episodes),
                f"{scene.failure_rate:.1%}",
                *(format_metric(name, scene.means[name]) for name in _SCENE_RATES),
            )
            for scene in scenes
        ],
    )


def _print_policies(policies: Sequence[str], report: Report) -> None:
    reports = report.by_policy()
    _print_columns("policy", [(name, reports.get(index)) for index, name in enumerate(policies)])


def _print_side_by_side(reports: Sequence[tuple[str, Report]]) -> None:
    """Leave out the return and the length, which depend on each policy's own rules."""
    presets = [report.options.as_dict()["preset"] or "none" for _, report in reports]
    _print_columns("side by side", reports, [("preset", *presets)], ("return", "length"))


def _print_columns(
    title: str,
    reports: Sequence[tuple[str, Report | None]],
    first_rows: Sequence[Sequence[str]] = (),
    left_out: Sequence[str] = (),
) -> None:
    """Print a column for each policy. One without a report played no episode."""
    means = [report.means if report else {} for _, report in reports]
    rows = [*first_rows, ("episodes", *(str(each.episodes if each else 0) for _, each in reports))]
    rows += [
        (name, *(format_metric(name, own[name]) if own else "-" for own in means))
        for name in max(means, key=len)
        if name not in left_out
    ]
    print()
    output.print_table([title, *(name for name, _ in reports)], rows, whole=True)


def _print_realism(realism: Realism) -> None:
    def row(title: str, *values: float | None) -> list[str]:
        return [title, *("-" if value is None else f"{value:z.3f}" for value in values)]

    _print_table(
        ("displacement from the log", "mean", "best repeat"),
        [
            row("average, m", realism.average_displacement, realism.min_average_displacement),
            row("final, m", realism.final_displacement, realism.min_final_displacement),
        ],
    )
    _print_table(
        ("distribution", "simulated mean", "logged mean", "Wasserstein distance"),
        [
            row(
                f"{name.replace('_', ' ')}, {each.unit}",
                each.simulated_mean,
                each.logged_mean,
                each.distance,
            )
            for name, each in realism.distributions.items()
        ],
    )
    print(f"compared: {realism.agents} agents, in {realism.coverage:.1%} of their logged steps")
