"""Whether a run may go on in an env: it must be the one of its start, wherever its data lies."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from worldbatch.core.env import BatchEnv
from worldbatch.core.stage_files import TERM_OPTIONS
from worldbatch.learn.checkpoint import Manifest
from worldbatch.learn.interface import Interface
from worldbatch.learn.ranks import Ranks
from worldbatch.learn.worlds import Env
from worldbatch.util.errors import InputError

_MOST_KEYS = 512


def data_of(env: Env, ranks: Ranks) -> dict[str, str]:
    """Return a digest of each option's data, which ignores its order and how ranks share it."""
    own = env.unwrapped.data_digests() if isinstance(env.unwrapped, BatchEnv) else {}
    shares = ranks.gather(own)
    digests = {}
    for option in own:
        pieces = sorted(set().union(*(share[option] for share in shares)))
        digests[option] = hashlib.sha256(np.array(pieces, "<u8").tobytes()).hexdigest()[:32]
    return digests


def data_keys_of(env: Env, ranks: Ranks) -> str:
    own = env.unwrapped.data_keys(_MOST_KEYS) if isinstance(env.unwrapped, BatchEnv) else set()
    return " ".join(f"{key:x}" for key in sorted(set().union(*ranks.gather(own)))[:_MOST_KEYS])


def check_same_env(before: Manifest, now: Manifest) -> None:
    for difference in _differences(before, now):
        raise InputError(f"cannot resume: {difference}; to fine-tune, use init_from")


def _differences(before: Manifest, now: Manifest) -> Iterator[str]:
    then, here = (
        replace(each.env, options=each.env.options | each.batch) for each in (before, now)
    )
    same_data = frozenset(name for name, each in before.data.items() if now.data.get(name) == each)
    yield from then.differences(here, ignored=same_data)
    # Another release may read the same files a little differently, so there the path decides.
    if before.release == now.release:
        for name in sorted((before.data.keys() | now.data.keys()) - same_data):
            yield f"{name} gives other data than in training"
    old_terms = _own_terms(then)
    new_terms = _own_terms(here)
    for name in sorted(old_terms.keys() | new_terms.keys()):
        was, is_now = (each.get(name, "absent") for each in (old_terms, new_terms))
        if was != is_now:
            yield f"{name} was {was} in training and is {is_now} here"


def _own_terms(env: Interface) -> dict[str, str]:
    """Describe users' stages by their weights and widths. Their code may have been mended."""
    terms = {}
    for key, description in env.unstored.items():
        option, _, name = key.partition(".")
        if option in TERM_OPTIONS:
            numbers = [str(float(each)) for each in description.split(", ")[1:]]
            terms[f"{option}[{name!r}]"] = f"({', '.join(['stage', *numbers])})"
    return terms
