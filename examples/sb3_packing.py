"""Stable-Baselines3 learns to pack, with MaskablePPO. Needs the extra sb3."""

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecMonitor

from worldbatch.adapters.sb3 import BatchVecEnv


def utilisation(model: MaskablePPO) -> float:
    """Return how full the model gets 256 bins, with items that it has not seen."""
    env = BatchVecEnv("pack", num_envs=256, placement_slots=0, seed=1)
    obs = env.reset()
    filled = dict[int, float]()
    while len(filled) < env.num_envs:
        actions, _ = model.predict(obs, action_masks=env.action_masks())
        obs, _, dones, infos = env.step(actions)  # type: ignore[assignment]
        for row in np.flatnonzero(dones).tolist():
            filled.setdefault(row, infos[row]["utilisation"])
    env.close()
    return float(np.mean(list(filled.values())))


torch.set_num_threads(1)  # the network is small, and on a busy machine more threads stall
# A plain network learns faster from the height map and the item alone, without listed placements.
env = VecMonitor(BatchVecEnv("pack", num_envs=256, placement_slots=0))
model = MaskablePPO(
    "MlpPolicy", env, n_steps=16, batch_size=1024, n_epochs=3, learning_rate=3e-3, gamma=1, seed=0
)
print(f"{utilisation(model):.1%} full before training")
model.learn(200_000)
print(f"{utilisation(model):.1%} full after {model.num_timesteps} steps")
env.close()
