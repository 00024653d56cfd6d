"""A loop of one's own: a rule steers every car straight at its goal."""

import numpy as np

import worldbatch as wb


def steer(obs: wb.Floats, layout: wb.Layout) -> wb.Floats:
    """Return accelerations and steering within ±1. The layout names each column."""
    ego = layout.split(obs)["ego"]
    column = layout["ego"].index
    bearing = np.arctan2(ego[:, column("goal_sin")], ego[:, column("goal_cos")])
    too_slow_by = ego[:, column("pace")] - ego[:, column("speed")]
    return np.column_stack([3 * too_slow_by, bearing]).clip(-1, 1)


with wb.make("drive", num_envs=1024, action_type="continuous", copy=False) as env:
    obs, info = env.reset(seed=0)
    trips = arrivals = steps = 0
    for _ in range(2 * env.options.episode_length):
        steps += int(info["active"].sum())  # other rows are between trips: do not learn from them
        obs, reward, terminated, truncated, info = env.step(steer(obs, env.layout))
        trips += int((terminated | truncated).sum())
        arrivals += int(info["reached_goal"].sum())

print(f"{arrivals} of {trips} trips reached their goals, in {steps} steps")
