"""`worldbatch export`."""

import dataclasses
from collections.abc import Sequence

from worldbatch import api
from worldbatch.cli.flags import parse, run_stages
from worldbatch.util.errors import InputError, require
from worldbatch.util.files import expanded
from worldbatch.util.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportFlags(Settings):
    """Write a policy as ONNX. POLICY is a run's folder, a checkpoint, or a shipped one's task."""

    out: str | None = None
    """The folder to write into. Required."""
    stages: str | None = None
    """The Python file that registers the policy's task, if that is your own."""


def run(arguments: Sequence[str]) -> None:
    source = None
    if arguments and not arguments[0].startswith("-"):
        source, *arguments = arguments
    flags = ExportFlags.parse(parse("worldbatch export POLICY", arguments, ExportFlags)[0])
    if source is None or not flags.out:
        raise InputError("name a policy and a folder: worldbatch export POLICY --out DIR")
    require("onnxscript", "onnx")
    run_stages(arguments)
    policy = api.load_policy(source)
    from worldbatch.learn.policy import Policy
    from worldbatch.learn.pytorch.export import export

    if not isinstance(policy, Policy):
        raise InputError(f"{source} holds a peer's weights; export takes a worldbatch checkpoint")
    print(*export(policy, expanded(flags.out)), sep="\n")
