"""The `worldbatch` command. Each subcommand is a module with a `run(arguments)`."""

import errno
import importlib
import os
import sys
from collections.abc import Sequence

from worldbatch.util.errors import Error, unknown
from worldbatch.util.release import RELEASE

# The module and the summary of each subcommand.
COMMANDS = {
    "demo": ("demo", "show what worldbatch does, with pictures and video"),
    "train": ("train", "train a policy on a task"),
    "eval": ("evaluation", "evaluate a policy on a task"),
    "view": ("view", "watch a policy in the browser, while it trains too"),
    "export": ("export", "write a policy as ONNX"),
    "bench": ("bench", "measure a task's throughput"),
    "plan": ("plan", "print the memory that a task would take"),
    "convert": ("convert", "write driving scenes into a store, which streams"),
    "imitation": ("imitation", "export observations and expert actions, for behaviour cloning"),
    "pack": ("pack", "plan how to load an order of real boxes"),
}
_DISK_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand. Bad input gives one line and the exit status 2."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in ("-h", "--help"):
            print("usage: worldbatch COMMAND [--help]\n")
            print("\n".join(f"  {command:11}{text}" for command, (_, text) in COMMANDS.items()))
        elif name == "--version":
            print(RELEASE)
        elif name in COMMANDS:
            importlib.import_module(f"{__name__}.{COMMANDS[name][0]}").run(rest)
        else:
            raise unknown("command", name, COMMANDS)
        sys.stdout.flush()
    except Error as error:
        print(f"worldbatch: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # a reader such as `head` has seen enough
        return 141
    except OSError as error:
        if error.filename is None and error.errno not in _DISK_FULL:
            raise
        what = "cannot write" if error.filename is None else f"{error.filename!r:.200}"
        print(f"worldbatch: {what}: {error.strerror}", file=sys.stderr)
        return 2
    finally:
        _drop_unwritable_output()
    return 0


def _drop_unwritable_output() -> None:
    """Or Python would try again as it ends, complain, and change the exit status."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
