"""How `worldbatch eval` scores each task: its baselines, and what replaces training's options."""

from collections.abc import Mapping
from typing import Any, ClassVar

from worldbatch.core.registry import Task

Values = Mapping[str, Any]


class EvalProtocol:
    """The protocol of a task that has none of its own."""

    # Policies that the env plays by itself, as the options that select them.
    built_in_policies: ClassVar[Mapping[str, Values]] = {}
    # The "module:name" of a policy that searches, if any. It takes (env, budget, expect).
    planner: ClassVar[str | None] = None
    # Whether a policy takes its likeliest actions, unless it is told otherwise.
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


class _Legged(EvalProtocol):
    deterministic = True

    def held_out(self, trained: Values) -> Values:
        return {"seed": trained["seed"] + 1}


class _Pack(EvalProtocol):
    planner = "worldbatch.pack.online.grid:PlannerPolicy"


# By name, since to import one family must not import the others.
_PROTOCOLS = {"DriveEnv": _Drive, "LeggedEnv": _Legged, "PackEnv": _Pack}


def protocol_of(task: Task) -> EvalProtocol:
    """Return the protocol of the built-in env that the task's env is, or derives from."""
    for base in task.env.__mro__:
        if base.__module__.startswith("worldbatch.") and base.__name__ in _PROTOCOLS:
            return _PROTOCOLS[base.__name__](task)
    return EvalProtocol(task)
