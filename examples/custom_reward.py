"""A reward of one's own, compiled into the step: packing pays for keeping the stack low."""

import numpy as np

import worldbatch as wb
from worldbatch.evaluate import RandomPolicy
from worldbatch.pack import Model, State


@wb.stage
def peak(model: Model, state: State, row: int) -> float:
    """The highest point of the stack, as a share of the bin's height."""
    highest = 0
    for cell in range(model.length * model.width):
        highest = max(highest, state.heights[row, 0, cell])
    return highest / model.height


rewards = {"volume": 10.0, "peak": (peak, -0.1)}  # a built-in reward takes just its weight

if __name__ == "__main__":
    for name, terms in ("built in", {}), ("with peak", rewards):
        with wb.make("pack", num_envs=1024, rewards=terms) as env:
            obs, info = env.reset(seed=0)
            obs, reward, terminated, truncated, info = env.step(RandomPolicy(env)(obs, info))
        print(f"{name}: the first item earns {np.mean(reward):.3f}")
