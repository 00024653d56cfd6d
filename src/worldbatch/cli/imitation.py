"""`worldbatch imitation`."""

import dataclasses
import io
from collections.abc import Sequence

import numpy as np

from worldbatch.cli import output
from worldbatch.cli.flags import TaskFlags, parse_task
from worldbatch.drive import demonstrations
from worldbatch.util.errors import InputError
from worldbatch.util.files import expanded, make_folder, write_files


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImitationFlags(TaskFlags):
    """Write observations and expert actions from driving logs as .npz, for behaviour cloning."""

    out: str | None = None
    """A new or empty folder. Required."""


def run(arguments: Sequence[str]) -> None:
    task, (given, options) = parse_task("imitation", arguments, ImitationFlags)
    flags = ImitationFlags.parse(given)
    if task.name != "drive" or flags.out is None:
        raise InputError("only driving has logs: worldbatch imitation drive --out DIR")
    folder = expanded(flags.out)
    batches = demonstrations(**options)
    pairs = 0
    files = 0
    make_folder(folder)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose another folder")
    with output.console(stderr=True).status("replaying logs") as status:
        for batch in batches:
            content = io.BytesIO()
            np.savez_compressed(content, **batch.arrays())
            layout = {} if files else {"layout.md": f"{batch.layout}\n".encode()}
            write_files(folder, {f"pairs-{files:05}.npz": content.getvalue(), **layout})
            pairs += len(batch)
            files += 1
            status.update(f"replaying logs: {pairs} pairs")
    if flags.json:
        output.print_json({"out": flags.out, "pairs": pairs, "files": files})
    else:
        print(f"{flags.out}: {pairs} pairs in {files} file(s)")
