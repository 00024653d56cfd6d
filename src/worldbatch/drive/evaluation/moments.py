"""Where every object is at one step of the episodes that are scored."""

from dataclasses import dataclass

import numpy as np
from gymnasium.vector import AutoresetMode

from worldbatch.drive.agents import Agents
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.fields import Flags
from worldbatch.util.errors import InputError


@dataclass(frozen=True)
class Moment:
    """A batch at one step.

    Attributes:
        entry: The entry of the log that the step corresponds to.
        running: For each object, whether its world is still in the episode that is scored. A
            world that ends ahead of its batch starts over, and shows another.
    """

    entry: int
    agents: Agents
    running: Flags

    @classmethod
    def first(cls, env: DriveEnv) -> "Moment":
        _check_clock(env)
        agents = env.agents()
        return cls(env.options.init_steps, agents, np.ones(len(agents), bool))

    def next(self, env: DriveEnv, playing: Flags) -> "Moment":
        agents = env.agents()
        return Moment(self.entry + 1, agents, np.isin(agents.world, env.row_worlds[playing]))


def _check_clock(env: DriveEnv) -> None:
    """Refuse the options under which a step is not known to show one entry of one episode."""
    options = env.options
    clashes = {
        f"latest_start={options.latest_start}": options.latest_start > 0,
        f"on_finish={options.on_finish!r}": options.on_finish != "idle",
        "autoreset_mode='same_step'": env.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP,
    }
    for setting, clash in clashes.items():
        if clash:
            raise InputError(
                f"{setting}: realism and rollouts need episodes that keep in step with their logs"
            )
