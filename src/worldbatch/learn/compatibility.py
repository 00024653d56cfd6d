"""Whether a checkpoint is compatible with an env: to act or fine-tune in it, and to resume in it.

Acting and fine-tuning need the same actions and features. Resuming needs the same env and data,
wherever that data lies now.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from worldbatch.core import registry
from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Part
from worldbatch.core.stage_files import TERM_OPTIONS
from worldbatch.learn.checkpoint import Manifest
from worldbatch.learn.config import NetworkConfig
from worldbatch.learn.distributed import Distributed
from worldbatch.learn.network_spec import NetworkSpec
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import Env
from worldbatch.util.errors import InputError
from worldbatch.util.settings import overridden

_MAX_DATA_KEYS = 512


def options_for(
    trained: EnvSignature, overrides: Mapping[str, Any], *, needs_rewards: bool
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


def changed_options(trained: EnvSignature, here: EnvSignature) -> list[str]:
    """Describe the options that differ, but for those that an evaluation is expected to change."""
    kind = trained.options_type
    usual = {*kind.DATA, *kind.WITHOUT_AIDS, *kind.FOR_EVALUATION, "episode_length", "rewards"}
    return trained.differences(here, frozenset({"seed", *usual}))


def check_compatible(
    manifest: Manifest, config: NetworkConfig, here: EnvSignature, *, acting_only: bool
) -> None:
    """Raise an `InputError` that names the options, unless the policy can run in this env."""
    if mismatch := next(_mismatches(manifest, config, here, acting_only), None):
        causes = "; ".join(changed_options(manifest.env, here))
        reason = f"{causes} ({mismatch})" if causes else mismatch
        raise InputError(f"the policy does not fit this env: {reason}")


def _mismatches(
    manifest: Manifest, config: NetworkConfig, here: EnvSignature, acting_only: bool
) -> Iterator[str]:
    trained = manifest.env
    is_built_in = manifest.network is None
    spec = NetworkSpec.of(trained.layout, trained.actions, config)
    # Listed choices name their own actions, so the action space may be any size.
    is_one_choice = not (here.actions.continuous or here.actions.shape)
    if trained.actions != here.actions and not (is_built_in and spec.choices and is_one_choice):
        yield f"actions were {trained.actions} and are {here.actions}"
    trained_names = [part.name for part in trained.layout]
    names = [part.name for part in here.layout]
    if trained_names != names and not (is_built_in and acting_only):
        yield f"the observation's parts were {trained_names} and are {names}"
    learnt = [part for part in trained.layout if part.name not in config.ignored_parts]
    needed = spec.actor_parts if is_built_in else spec.parts
    for part in needed if acting_only else learnt:
        if part.name not in names:
            yield f"the observation has no part {part.name!r}"
            continue
        other = here.layout[part.name]
        any_extent = part.kind in ("slots", "choices") and is_built_in
        # A part without slots gets no weights, and without choices nothing can be chosen.
        any_extent &= bool(part.width and other.width) or (acting_only and part.kind == "slots")
        if _features(part) != _features(other):
            yield f"{part.name} had the features {_features(part)} and has {_features(other)}"
        elif part.extent != other.extent and not any_extent:
            yield f"{part.name} had the shape {part.shape} and has {other.shape}"


def _features(part: Part) -> str:
    return f"{part.kind}({', '.join(feature.name for feature in part.features)})"


def data_digests(env: Env, distributed: Distributed) -> dict[str, str]:
    """Return a digest of each option's data, which ignores its order and how ranks shard it."""
    own = env.unwrapped.data_digests() if isinstance(env.unwrapped, BatchEnv) else {}
    by_rank = distributed.all_gather(own)
    digests = {}
    for option in own:
        pieces = sorted(set().union(*(each[option] for each in by_rank)))
        digests[option] = hashlib.sha256(np.array(pieces, "<u8").tobytes()).hexdigest()[:32]
    return digests


def data_keys(env: Env, distributed: Distributed) -> str:
    """Return the keys of a sample of the data, by which `eval` recognises the training set."""
    own = env.unwrapped.data_keys(_MAX_DATA_KEYS) if isinstance(env.unwrapped, BatchEnv) else set()
    keys = sorted(set().union(*distributed.all_gather(own)))
    return " ".join(f"{key:x}" for key in keys[:_MAX_DATA_KEYS])


def check_resumable(before: Manifest, now: Manifest) -> None:
    """Raise an `InputError` unless a run goes on with the env and the data of its start."""
    if difference := next(_resume_differences(before, now), None):
        raise InputError(f"cannot resume: {difference}; to fine-tune, use init_from")


def _resume_differences(before: Manifest, now: Manifest) -> Iterator[str]:
    trained = replace(before.env, options=before.env.options | before.batch)
    here = replace(now.env, options=now.env.options | now.batch)
    same_data = frozenset(name for name, each in before.data.items() if now.data.get(name) == each)
    yield from trained.differences(here, ignored=same_data)
    # Another release may read the same files a little differently, so there the path decides.
    if before.release == now.release:
        for name in sorted((before.data.keys() | now.data.keys()) - same_data):
            yield f"{name} gives other data than in training"
    old_terms = _user_terms(trained)
    new_terms = _user_terms(here)
    for name in sorted(old_terms.keys() | new_terms.keys()):
        old = old_terms.get(name, "absent")
        new = new_terms.get(name, "absent")
        if old != new:
            yield f"{name} was {old} in training and is {new} here"


def _user_terms(env: EnvSignature) -> dict[str, str]:
    """Describe users' stages by their weights and widths. Their code may have been mended."""
    terms = {}
    for key, description in env.unstored.items():
        option, _, name = key.partition(".")
        if option in TERM_OPTIONS:
            numbers = [str(float(each)) for each in description.split(", ")[1:]]
            terms[f"{option}[{name!r}]"] = f"({', '.join(['stage', *numbers])})"
    return terms
