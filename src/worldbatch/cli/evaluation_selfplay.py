"""`worldbatch eval selfplay`: a policy's long drives, with IDM's on the same worlds beside them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from worldbatch.cli import output
from worldbatch.cli.evaluation import (
    EvalFlags,
    format_metric,
    manifest_of,
    metrics_as_json,
    policy_of_flags,
    summary,
)
from worldbatch.cli.flags import parse_task
from worldbatch.cli.recording import recording
from worldbatch.drive.scene import TIME_STEP
from worldbatch.drive.selfplay.maps import load_maps
from worldbatch.drive.selfplay.options import SelfPlayOptions
from worldbatch.drive.selfplay.scoring import INFRACTIONS
from worldbatch.evaluate import RandomPolicy, Report, evaluate
from worldbatch.util.errors import InputError

_LEAST_SPEED_RATIO = 0.9  # to IDM's mean speed, below which a policy crawls
_MOST_EXTRA_STUCK = 0.05  # share of the cars beyond IDM's, above which a policy jams
_PRINTED = (
    *("km", "infractions", "km_per_infraction", "mean_speed", "stuck_rate", "goals_per_km"),
    *(f"{kind}_rate" for kind in (*INFRACTIONS, "at_fault_collision")),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlayEvalFlags(EvalFlags):
    """Evaluate a driving policy beside IDM. By default 50 cars on each map drive for 600 s at real
    size and without training aids, and each infraction stops its car."""


@output.warnings_once()  # IDM's run has the same maps
def run(arguments: Sequence[str]) -> None:
    task, (given, asked) = parse_task("eval", arguments, SelfPlayEvalFlags)
    flags = SelfPlayEvalFlags.parse(given)
    policy_for, options = policy_of_flags(task, flags, asked)
    kind = SelfPlayOptions
    checked = kind.parse({**kind.WITHOUT_AIDS, **kind.FOR_EVALUATION, **options})
    _check_countable(checked)
    maps = load_maps(dataclasses.replace(checked, num_envs=None))
    worlds = checked.as_dict() | {"scenes": maps, "max_scenes": None, "shard": None}
    title = f"{task.name}, policy {flags.policy}, world {flags.world}"
    with recording(flags.video, flags.html, flags.world, title=title) as clip:
        report = evaluate(task.env, worlds, policy_for, flags.repeats, clip)
    baseline = report
    if checked.dynamics != "idm":
        steps = max(round(checked.steps * checked.time_step / TIME_STEP), 1)
        by_idm = worlds | {"dynamics": "idm", "time_step": TIME_STEP, "episode_length": steps}
        baseline = evaluate(task.env, by_idm, RandomPolicy, flags.repeats)

    training = manifest_of(policy_for)
    trained_on = {int(key, 16) for key in training.data_keys.split()} if training else set()
    result = summary(task, flags.policy, dataclasses.replace(report, options=checked))
    result |= _totals(report) | _verdict(report, baseline)
    result["on_training_scenes"] = any(each.key() in trained_on for each in maps)
    result["idm"] = metrics_as_json("idm", baseline) | _totals(baseline)
    if flags.json:
        output.print_json(result)
    else:
        print(f"settings: {output.describe(checked)}\n")
        _print_result(result)


def _check_countable(options: SelfPlayOptions) -> None:
    for kind, response in options.responses.items():
        if response == "ignore":
            raise InputError(
                f"{kind} is set to be ignored, but km per infraction counts one infraction a car, "
                "so each must stop or remove it"
            )


def _totals(report: Report) -> dict[str, Any]:
    """Return the distance and the infractions of all cars, where a report has means."""
    samples = report.samples
    return {"km": float(samples["km"].sum()), "infractions": int(samples["infraction_rate"].sum())}


def _verdict(report: Report, baseline: Report) -> dict[str, Any]:
    idm_speed = baseline.means["mean_speed"]
    ratio = report.means["mean_speed"] / idm_speed if idm_speed else None
    return {
        "speed_ratio": ratio,
        "crawls": ratio is None or ratio < _LEAST_SPEED_RATIO,
        "jams": report.means["stuck_rate"] > baseline.means["stuck_rate"] + _MOST_EXTRA_STUCK,
    }


def _print_result(result: dict[str, Any]) -> None:
    columns = [result] if result["policy"] == "idm" else [result, result["idm"]]
    output.print_table(
        (f"selfplay, {result['episodes']} cars", *(each["policy"] for each in columns)),
        [(name, *(format_metric(name, each[name]) for each in columns)) for name in _PRINTED],
    )
    for name, count in result["counts"].items():
        if count:
            print(f"{name.replace('_', ' ')}: {count}")
    for each in columns:
        if not each["infractions"]:
            print(f"\n{each['policy']} had no infraction: its km per infraction is the km driven.")
    if result["crawls"]:
        print(
            f"\nThe mean speed is under {_LEAST_SPEED_RATIO} of IDM's. A policy that crawls meets "
            "little, so its km per infraction does not count."
        )
    if result["jams"]:
        print(
            "\nFar more cars are stuck than under IDM. Fast ones can hide that in the mean speed, "
            "so the km per infraction do not count."
        )
    if result["on_training_scenes"]:
        print(
            "\nThese maps include the policy's own, which flatters it. Pass others with --scenes."
        )
