"""`worldbatch convert`."""

import dataclasses
from collections.abc import Sequence

from rich.filesize import decimal

from worldbatch.cli import output
from worldbatch.cli.flags import parse
from worldbatch.drive import convert
from worldbatch.util.errors import Error, InputError
from worldbatch.util.settings import Settings, Threads


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvertFlags(Settings):
    """Write driving scenes into a store. A SOURCE is a file or a folder. Run it again to resume."""

    out: str | None = None
    """The store's folder. Required."""
    workers: Threads | None = None
    """Worker processes. By default one for each core."""
    strict: bool = False
    """Stop at the first damaged record."""
    json: bool = False
    """Print one JSON object."""


def run(arguments: Sequence[str]) -> None:
    sources, others = _split(arguments)
    flags = ConvertFlags.parse(parse("worldbatch convert SOURCE...", others, ConvertFlags)[0])
    if not sources or flags.out is None:
        raise InputError("name scenes and a folder: worldbatch convert SOURCE... --out DIR")
    done = convert(sources, flags.out, workers=flags.workers, strict=flags.strict)
    if flags.json:
        output.print_json({"out": flags.out, **dataclasses.asdict(done)})
    else:
        print(f"{flags.out}: {done.scenes} scenes in {decimal(done.nbytes)}")
        print(
            f"converted {done.converted}, already there {done.already_there}, "
            f"no scenes {done.skipped}, damaged {len(done.failures)}"
        )
    for failure in done.failures:
        output.console(stderr=True).print(failure)
    if done.failures:
        raise Error(f"{len(done.failures)} damaged record(s) were left out, as listed above")


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the sources, wherever they stand, and the flags with their values."""
    valued = {f"--{name}" for name, hint in ConvertFlags.hints().items() if hint is not bool}
    sources: list[str] = []
    others: list[str] = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        (others if word.startswith("-") or before in valued else sources).append(word)
    return sources, others
