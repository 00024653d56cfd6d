"""`worldbatch eval`: each task's evaluation protocol, the choice of a policy, and the report."""

import dataclasses
import functools
import inspect
import logging
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias

from msgspec import Meta

from worldbatch import api
from worldbatch.cli import output
from worldbatch.cli.flags import Given, TaskFlags, parse_task
from worldbatch.cli.recording import recording
from worldbatch.core.env import BatchEnv
from worldbatch.core.registry import Task
from worldbatch.core.stage_files import load_stages
from worldbatch.evaluate import Policy, RandomPolicy, Report, evaluate
from worldbatch.util.errors import InputError, unknown
from worldbatch.util.files import expanded
from worldbatch.util.settings import Positive

logger = logging.getLogger("worldbatch")

Values: TypeAlias = Mapping[str, Any]
PolicyMaker: TypeAlias = Callable[[BatchEnv], Policy]

# The `run` of each task that has flags and reports of its own.
_OWN_COMMANDS = {
    "drive": "worldbatch.cli.evaluation_drive:run",
    "selfplay": "worldbatch.cli.evaluation_selfplay:run",
}


class EvalProtocol:
    """A task's baselines, and the options that replace those of training.

    This base serves a task that has no protocol of its own.
    """

    # Policies that the env plays by itself, as the options that select them.
    built_in_policies: ClassVar[Mapping[str, Values]] = {}
    # The "module:name" of a policy that searches, if any. It takes (env, budget, expect).
    planner: ClassVar[str | None] = None
    # Whether a policy acts deterministically, unless it is told otherwise.
    deterministic: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self._options_type: Any = task.env.options_type

    def scoring_options(self, given: Values) -> Values:
        return dict(self._options_type.FOR_EVALUATION)

    def held_out(self, trained: Values) -> Values:
        """Return options that generate other data than a run with these options trained on."""
        return {}


class _Drive(EvalProtocol):
    built_in_policies: ClassVar[Mapping[str, Values]] = {"log": {"dynamics": "log"}}

    def scoring_options(self, given: Values) -> Values:
        return dict(self._options_type.for_evaluation(given))

    def held_out(self, trained: Values) -> Values:
        if "scenes" not in trained or trained["scenes"] is not None:
            return {}
        usual = self._options_type
        return {"towns": usual.towns, "seed": usual.seed + (trained["seed"] == usual.seed)}


class _SelfPlay(_Drive):
    built_in_policies: ClassVar[Mapping[str, Values]] = {"idm": {"dynamics": "idm"}}
    deterministic = True


class _Rigid(EvalProtocol):
    deterministic = True

    def held_out(self, trained: Values) -> Values:
        return {"seed": trained["seed"] + 1}


class _Pack(EvalProtocol):
    planner = "worldbatch.pack.online.grid:PlannerPolicy"


# By name, since to import one family must not import the others.
_PROTOCOLS = {"DriveEnv": _Drive, "SelfPlayEnv": _SelfPlay, "Task": _Rigid, "PackEnv": _Pack}


def protocol_of(task: Task) -> EvalProtocol:
    """Return the protocol of the built-in env that the task's env is, or derives from."""
    for base in task.env.__mro__:
        if base.__module__.startswith("worldbatch.") and base.__name__ in _PROTOCOLS:
            return _PROTOCOLS[base.__name__](task)
    return EvalProtocol(task)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalFlags(TaskFlags):
    """Evaluate a policy. By default without domain randomisation, curricula or other aids."""

    policy: Annotated[str, Meta(min_length=1)] = "random"
    """A run, a checkpoint, a peer's weights, shipped, random, log (drive), idm (selfplay), planner
    (pack), or FILE.py:function, your own function(obs, info, env) that returns the actions."""
    deterministic: bool | None = None
    """Take the mode of a policy's distribution, not a sample. Default: MuJoCo models, selfplay."""
    budget: Annotated[int, Meta(ge=0, le=10**6)] | None = None
    """The planner's Monte Carlo rollouts per step."""
    expect: str | None = None
    """The item generator that the planner samples from. By default the env's, if it has one."""
    repeats: Positive = 1
    """Rollouts of every episode, each with the next seed."""
    video: str | None = None
    """Record one world into this .mp4, .webm or .gif file."""
    html: str | None = None
    """Write that world as a 3D replay, in one .html file."""
    world: Annotated[int, Meta(ge=0)] = 0
    """The number of the world to record."""


def run(arguments: Sequence[str]) -> None:
    if arguments and arguments[0] in _OWN_COMMANDS:
        pkgutil.resolve_name(_OWN_COMMANDS[arguments[0]])(arguments)
        return
    task, (given, options) = parse_task("eval", arguments, EvalFlags)
    flags = EvalFlags.parse(given)
    policy_for, options = policy_of_flags(task, flags, options)
    title = f"{task.name}, policy {flags.policy}, world {flags.world}"
    with recording(flags.video, flags.html, flags.world, title=title) as clip:
        report = evaluate(task.env, options, policy_for, flags.repeats, clip)
    if flags.json:
        output.print_json(summary(task, flags.policy, report))
    else:
        print(f"settings: {output.describe(report.options)}\n")
        print_report(f"{task.name}, policy {flags.policy}", report)


def policy_of_flags(task: Task, flags: EvalFlags, options: Given) -> tuple[PolicyMaker, Given]:
    """Do as `choose_policy` does, and know the task's planner too."""
    if flags.policy == "planner" and (path := protocol_of(task).planner):
        planner = pkgutil.resolve_name(path)
        return functools.partial(planner, budget=flags.budget, expect=flags.expect), options
    for name in "budget", "expect":
        if getattr(flags, name) is not None:
            raise InputError(f"--{name} is a setting of --policy planner")
    return choose_policy(task, flags.policy, options, flags.deterministic)


def choose_policy(
    task: Task, name: str, options: Given, deterministic: bool | None = None
) -> tuple[PolicyMaker, Given]:
    """Return what makes the named policy for an env, and the options to make that env with."""
    protocol = protocol_of(task)
    built_in = {"random": {}, **protocol.built_in_policies}
    if name in built_in:
        return RandomPolicy, {**options, **built_in[name]}
    file, _, function = name.rpartition(":")
    if file.endswith(".py"):
        return _own_policy(file, function), options
    if name != "shipped" and name.isidentifier() and not Path(name).exists():
        raise unknown(
            "policy", name, [*built_in, "shipped", *(["planner"] if protocol.planner else [])]
        )
    if deterministic is None:
        deterministic = protocol.deterministic
    policy = api.load_policy(task.name if name == "shipped" else name, deterministic=deterministic)
    if (trained := policy.manifest.env.task) != task.name:
        raise InputError(f"{name}: the task was {trained!r} in training and is {task.name!r} here")
    kind = task.env.options_type
    stored = policy.manifest.env.options
    _warn_of_kept_origins(kind, stored, options)
    unseen = protocol.held_out(stored | {"seed": kind.parse(stored).seed})
    scoring = protocol.scoring_options({**stored, **options})
    return policy.attach, policy.env_options(**{**scoring, **unseen, **options})


def _warn_of_kept_origins(kind: Any, stored: Values, given: Values) -> None:
    """Say so if a given option is measured from one that the run changed."""
    for name, origin in getattr(kind, "MEASURED_FROM", {}).items():
        if name in given and origin not in given:
            kept = getattr(kind.parse(stored), origin)
            if kept != getattr(kind, origin):
                logger.warning("%s is measured from the run's %s, %s", name, origin, kept)


def manifest_of(policy_for: PolicyMaker) -> Any:
    """Return the manifest of a trained policy, given what `choose_policy` returned, or None."""
    return getattr(getattr(policy_for, "__self__", None), "manifest", None)


def _own_policy(file: str, name: str) -> PolicyMaker:
    """The function gets the env too if it has a parameter of that name."""
    functions = {key: each for key, each in load_stages(expanded(file)).items() if callable(each)}
    if name not in functions:
        raise unknown(f"function in {file}", name, functions)
    function = functions[name]
    if "env" in inspect.signature(function).parameters:
        return lambda env: functools.partial(function, env=env)
    return lambda env: function


def metrics_as_json(policy: str, report: Report) -> dict[str, Any]:
    return {
        "policy": policy,
        "episodes": report.episodes,
        **report.means,
        "standard_errors": report.standard_errors,
    }


def summary(task: Task, policy: str, report: Report) -> dict[str, Any]:
    """Return what `--json` prints for every task."""
    return {
        "task": task.name,
        **metrics_as_json(policy, report),
        "counts": report.counts,
        "settings": report.options.as_dict(),
    }


def format_metric(name: str, value: float) -> str:
    return f"{value:.1%}" if name.endswith("_rate") else f"{value:.4g}"


def print_report(title: str, report: Report) -> None:
    errors = report.standard_errors
    output.print_table(
        (f"{title}, {report.episodes} episodes", "mean", "standard error"),
        [
            (name, format_metric(name, mean), format_metric(name, errors[name]))
            for name, mean in report.means.items()
        ],
    )
    for name, count in report.counts.items():
        if count:
            print(f"{name.replace('_', ' ')}: {count}")
