"""Measures how closely expert actions replay logs: python benchmarks/experts.py [SCENES]"""

import sys
from typing import Any

import numpy as np

from worldbatch.drive import DriveEnv, DriveOptions, Scene, generate_towns, load_scenes

STEPS = 90


def mean_displacement(scenes: list[Scene], **options: Any) -> float:
    env = DriveEnv(scenes=scenes, on_goal="ignore", **DriveOptions.FOR_EVALUATION, **options)
    env.reset()
    errors: list[float] = []
    for step in range(1, STEPS + 1):
        actions, valid = env.expert_actions()
        env.step(actions)
        cars = env.agents()
        cars = cars[(cars.row >= 0) & valid[cars.row]]
        for scene, index, x, y in zip(cars.scene, cars.index, cars.x, cars.y, strict=True):
            errors.append(np.hypot(*(scenes[scene].position[index, step] - (x, y))))
    return float(np.mean(errors))


def main(source: str | None = None) -> None:
    scenes = load_scenes(source) if source else generate_towns(8)
    print("| `dynamics` | continuous | discrete |\n|---|---|---|")
    for dynamics in "bicycle", "invertible", "jerk", "delta", "state":
        kinds = ["continuous"] if dynamics == "state" else ["continuous", "discrete"]
        errors = [mean_displacement(scenes, dynamics=dynamics, action_type=each) for each in kinds]
        print(f"| `{dynamics}` | {' | '.join(f'{100 * each:.2f} cm' for each in errors)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
