"""Whether a trained agent fits an env, and which options make an env that it fits."""

from collections.abc import Iterator, Mapping
from typing import Any

from worldbatch.core import registry
from worldbatch.core.layout import Part
from worldbatch.core.stage_files import TERM_OPTIONS
from worldbatch.learn.interface import Interface
from worldbatch.learn.networks import Agent
from worldbatch.util.errors import InputError
from worldbatch.util.settings import overridden


def options_for(
    trained: Interface, overrides: Mapping[str, Any], *, needs_rewards: bool
) -> dict[str, Any]:
    """Return the training options with overrides, which must hold what could not be stored."""
    kind = trained.options_type
    stored = trained.completed_options
    if trained.task in registry.names():
        try:
            kind.parse(stored)
        except InputError as error:
            raise InputError(f"the checkpoint's env: {error}") from None
    # Whoever names other data does not want the old limits on it.
    dropped = kind.DATA if (kind.DATA - kind.DATA_LIMITS) & overrides.keys() else frozenset()
    kept = {name: value for name, value in stored.items() if name not in dropped}
    options = overridden(kept, overrides)
    for key, description in trained.unstored.items():
        option, _, name = key.partition(".")
        if option in TERM_OPTIONS:
            given = name in overrides.get(option, {})
        else:
            given = option in options or option in dropped
        if given or (option == "rewards" and not needs_rewards):
            continue
        what = f"{option}[{name!r}] was the stage" if name else f"{option} was given as"
        how = f"{option}=" + (", or --stages FILE.py" if name else f", or --{option}")
        raise InputError(f"{what} {description}, which a checkpoint cannot hold; pass {how}")
    return options


def differences(trained: Interface, here: Interface) -> list[str]:
    """Describe the settings that differ, but for those that an evaluation is expected to change."""
    kind = trained.options_type
    usual = {*kind.DATA, *kind.WITHOUT_AIDS, *kind.FOR_EVALUATION, "episode_length", "rewards"}
    return trained.differences(here, frozenset({"seed", *usual}))


def check(agent: Agent, trained: Interface, here: Interface, *, acting_only: bool) -> None:
    """Raise an `InputError` that names the settings, unless the agent can run in this env."""
    for misfit in _misfits(agent, trained, here, acting_only):
        causes = "; ".join(differences(trained, here))
        reason = f"{causes} ({misfit})" if causes else misfit
        raise InputError(f"the policy does not fit this env: {reason}")


def _misfits(agent: Agent, trained: Interface, here: Interface, acting_only: bool) -> Iterator[str]:
    # Listed choices name their own actions, so the action space may be any size.
    if trained.actions != here.actions and not agent.choices:
        yield f"actions were {trained.actions} and are {here.actions}"
    names = [[part.name for part in each.layout] for each in (trained, here)]
    if names[0] != names[1] and (agent.module_name or not acting_only):
        yield f"the observation's parts were {names[0]} and are {names[1]}"
    # An agent that is to be trained was built for this env, so its own parts would always fit.
    learnt = [part for part in trained.layout if part.name not in agent.ignored_parts]
    for part in agent.actor_parts if acting_only else learnt:
        if part.name not in names[1]:
            yield f"the observation has no part {part.name!r}"
            continue
        other = here.layout[part.name]
        any_extent = part.kind in ("slots", "choices") and not agent.module_name
        # A part without slots gets no weights, and without choices nothing can be chosen.
        any_extent &= bool(part.width and other.width) or (acting_only and part.kind == "slots")
        if _features(part) != _features(other):
            yield f"{part.name} had the features {_features(part)} and has {_features(other)}"
        elif part.extent != other.extent and not any_extent:
            yield f"{part.name} had the shape {part.shape} and has {other.shape}"


def _features(part: Part) -> str:
    return f"{part.kind}({', '.join(feature.name for feature in part.features)})"
