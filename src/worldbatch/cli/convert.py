"""`worldbatch convert`."""

import dataclasses
import itertools
from collections.abc import Sequence

from rich.filesize import decimal

from worldbatch.cli import output
from worldbatch.cli.flags import parse
from worldbatch.core.errors import Error, InputError
from worldbatch.core.options import Settings, Threads
from worldbatch.drive import convert


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvertFlags(Settings):
    """Write driving scenes into a store. A SOURCE is a file or a folder. Run it again to resume."""

    out: str | None = None
    """The store's folder. Required."""
    workers: Threads | None = None
    """Processes. By default one for each core."""
    strict: bool = False
    """Stop at the first damaged record."""
    json: bool = False
    """Print one JSON object."""


def run(arguments: Sequence[str]) -> None:
    sources = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    given = parse("worldbatch convert SOURCE...", arguments[len(sources) :], ConvertFlags)[0]
    flags = ConvertFlags.parse(given)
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
    if not done.scenes:
        raise InputError(f"{', '.join(sources)}: no scenes were found")
