"""`worldbatch bench rigid`."""

import dataclasses
from collections.abc import Sequence

from worldbatch.cli import output
from worldbatch.cli.flags import Given, parse
from worldbatch.rigid import Simulation
from worldbatch.rigid.simulation import SimulationSettings
from worldbatch.rigid.speed import compare
from worldbatch.util.errors import InputError
from worldbatch.util.settings import Positive, Settings

USUAL: Given = {"worlds": 256}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RigidFlags(Settings):
    """Time the rigid-body engine beside MuJoCo's batch. By default 256 worlds."""

    model: str | None = None
    """An MJCF, URDF or .mjz file."""
    rounds: Positive = 3
    """How many times both take 300 steps."""
    json: bool = False
    """Print one JSON object."""


def run(arguments: Sequence[str]) -> None:
    given, options = parse("worldbatch bench rigid", arguments, RigidFlags, SimulationSettings)
    flags = RigidFlags.parse(given)
    if flags.model is None:
        raise InputError("name an MJCF file: worldbatch bench rigid --model FILE")
    with Simulation(flags.model, **(USUAL | options)) as simulation:
        found = compare(simulation, flags.rounds)
        planned = simulation.memory.total_bytes
    worlds = simulation.worlds
    threads = simulation.threads
    if flags.json:
        sizes = {"worlds": worlds, "threads": threads, "planned_bytes": planned}
        output.print_json(
            {"task": "rigid", "model": flags.model, **dataclasses.asdict(found), **sizes}
        )
        return
    print(
        f"{flags.model}: {worlds} worlds in {planned / 1e6:.1f} MB, threads={threads}, "
        f"{found.contacts:.1f} contacts a world"
    )
    output.print_table(
        ("", "steps/s", "times MuJoCo"),
        [
            ("worldbatch", f"{found.steps_per_second:,.0f}", f"{found.ratio:.2f}"),
            ("mujoco.batch", f"{found.mujoco_steps_per_second:,.0f}", "1"),
        ],
    )
