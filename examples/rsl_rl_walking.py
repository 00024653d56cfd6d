"""RSL-RL's PPO teaches a robot to walk: python examples/rsl_rl_walking.py --model go1.xml"""

import copy
from pathlib import Path
from typing import Any

import torch
import tyro
from rsl_rl.runners import OnPolicyRunner

import worldbatch as wb
from worldbatch.adapters.rsl_rl import RslRlEnv

# With a plain walk to imitate, a small batch on one core is enough.
TASK = {"rewards": {"pattern": -15.0, "pose": 0.0}, "history": 1, "joint_damping": 0}
NETWORK = {"class_name": "MLPModel", "hidden_dims": [128, 64], "obs_normalization": True}
NOISE = {"class_name": "GaussianDistribution", "init_std": 0.2, "learn_std": False}
CONFIG: dict[str, Any] = {
    "num_steps_per_env": 16,
    "save_interval": 100,
    "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
    "actor": NETWORK | {"distribution_cfg": NOISE},
    "critic": NETWORK,
    "algorithm": {
        "class_name": "PPO",
        "num_learning_epochs": 3,
        "gamma": 0.93,
        "lam": 0.8,
        "desired_kl": 0.03,
    },
}


def score(policy: Any, robot: dict[str, Any]) -> str:
    """Describe 64 robots that follow random commands for 10 s."""
    env = RslRlEnv(wb.make("legged", num_envs=64, episode_length=500, seed=1, **robot))
    errors = 0.0
    has_fallen = torch.zeros(env.num_envs, dtype=torch.bool)
    for _ in range(env.max_episode_length):
        _, _, dones, extras = env.step(policy(env.get_observations()))
        has_fallen |= dones & ~extras["time_outs"]
        errors += env.batch.read("velocity_error")[0].mean()
    error = errors / env.max_episode_length
    return f"{has_fallen.float().mean():.0%} fall, and the velocity errs by {error:.2f} m/s"


def main(model: Path | None = None, iterations: int = 400, out: Path | None = None) -> None:
    """Train on a robot's MJCF file, or on the bundled quadruped. RSL-RL logs into `out`."""
    torch.manual_seed(0)
    robot = {"model": model, **TASK}
    env = RslRlEnv(wb.make("legged", num_envs=128, **robot), reward_scale=0.02)
    runner = OnPolicyRunner(env, copy.deepcopy(CONFIG), log_dir=str(out) if out else None)
    print("before:", score(runner.get_inference_policy(), robot))
    runner.learn(iterations, init_at_random_ep_len=True)
    print("after:", score(runner.get_inference_policy(), robot))


if __name__ == "__main__":
    tyro.cli(main)
