"""Prints what `worldbatch eval drive` found, as tables or for JSON."""

import dataclasses
import shlex
from collections.abc import Sequence
from typing import Any

from worldbatch.cli import output
from worldbatch.cli.evaluation import figures, print_report, spell
from worldbatch.drive.evaluation import Realism, RolloutFile, SceneRates
from worldbatch.evaluate import Report

_SCENE_RATES = [
    f"{kind}_rate"
    for kind in ("goal", "collision", "off_road", "wrong_way", "red_light", "stop_sign")
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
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


def as_json(findings: Findings) -> dict[str, Any]:
    """Return the keys that driving adds to those of every task."""
    result: dict[str, Any] = {
        "among_humans": findings.among_humans,
        "on_training_scenes": findings.on_training_scenes,
        "worst_scenes": [_scene_as_json(scene) for scene in findings.worst],
        "by_scene": findings.scenes and [_scene_as_json(scene) for scene in findings.scenes],
    }
    if len(findings.policies) > 1:
        reports = findings.report.by_policy()
        result["by_policy"] = [
            figures(name, reports[place]) if place in reports else {"policy": name, "episodes": 0}
            for place, name in enumerate(findings.policies)
        ]
    if findings.beside:
        result["beside"] = [
            figures(name, report) | {"settings": report.options.as_dict()}
            for name, report in findings.beside
        ]
    if findings.realism:
        result["realism"] = dataclasses.asdict(findings.realism)
    if findings.rollouts:
        result["rollouts"] = {"file": str(findings.rollouts.path), "lines": findings.rollouts.lines}
    return result


def print_findings(findings: Findings) -> None:
    report = findings.report
    policies = findings.policies
    print(f"settings: {output.describe(report.options)}\n")
    title = "drive among humans" if findings.among_humans else "drive"
    print_report(f"{title}, policy {' with '.join(policies)}", report)
    if findings.on_training_scenes:
        print(
            "\nThese scenes include the policy's own training scenes, which flatters it. "
            "Pass others with --scenes."
        )
    if len(policies) > 1:
        _print_policies(policies, report)
    if findings.beside:
        _print_side_by_side([(" with ".join(policies), report), *findings.beside])
    if findings.realism:
        _print_realism(findings.realism)
    if findings.scenes:
        _print_scenes("scene", findings.scenes)
    if findings.worst:
        _print_scenes("worst scenes", findings.worst)
        print("\nTo film one, run the same command with --video FILE and:")
        print("\n".join(f"  {film_flags(scene)}" for scene in findings.worst))
    if findings.rollouts:
        print(f"\nrollouts: {findings.rollouts.path}, {findings.rollouts.lines:,} lines")


def film_flags(scene: SceneRates) -> str:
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
        "film": film_flags(scene),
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
                *(spell(name, scene.means[name]) for name in _SCENE_RATES),
            )
            for scene in scenes
        ],
    )


def _print_policies(policies: Sequence[str], report: Report) -> None:
    reports = report.by_policy()
    _print_columns("policy", [(name, reports.get(place)) for place, name in enumerate(policies)])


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
        (name, *(spell(name, own[name]) if own else "-" for own in means))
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
