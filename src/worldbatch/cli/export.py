"""`worldbatch export`."""

import dataclasses
from collections.abc import Sequence

from worldbatch import api
from worldbatch.cli.flags import parse
from worldbatch.util.errors import InputError, require
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportFlags(Settings):
    """Write a policy as ONNX. POLICY is a run's folder, a checkpoint, or a shipped one's task."""

    out: str | None = None
    """The folder to write into. Required."""


def run(arguments: Sequence[str]) -> None:
    named = [word for word in arguments[:1] if not word.startswith("-")]
    given = parse("worldbatch export POLICY", arguments[len(named) :], ExportFlags)[0]
    flags = ExportFlags.parse(given)
    if not named or not flags.out:
        raise InputError("name a policy and a folder: worldbatch export POLICY --out DIR")
    require("onnxscript", "onnx")
    policy = api.load_policy(named[0])
    from worldbatch.learn.export import export
    from worldbatch.learn.policy import Policy

    if not isinstance(policy, Policy):
        raise InputError(f"{named[0]} holds a peer's weights; export takes a worldbatch checkpoint")
    print(*export(policy, expanded(flags.out)), sep="\n")
