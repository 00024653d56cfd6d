"""Runs the programs in examples/ as a user does."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import worldbatch as wb
from tests.tasks import play

EXAMPLES = Path(__file__).parents[1] / "examples"


def printed_by(name):
    done = subprocess.run([sys.executable, EXAMPLES / name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers_of(name):
    return [float(number) for number in re.findall(r"-?\d[\d.]*", printed_by(name))]


def test_a_loop_that_steers_at_the_goals_beats_random_actions():
    arrivals, trips, steps = numbers_of("own_loop.py")
    env = wb.make("drive", num_envs=1024, action_type="continuous")
    results = play(env, 182)
    lucky = [info["reached_goal"][ended | cut] for _, _, ended, cut, info in results]
    assert 1.25 * np.concatenate(lucky).mean() < arrivals / trips < 1
    assert 0.8 < steps / (1024 * 182) < 1


def test_in_a_scene_from_arrays_braking_avoids_the_cyclist():
    coasting, braking = printed_by("scene_from_arrays.py").splitlines()
    assert coasting.startswith("coasting: collided at")
    assert braking.startswith("braking: reached_goal at")


def test_a_custom_reward_charges_for_the_first_items_height():
    built_in, with_peak = numbers_of("custom_reward.py")
    env = wb.make("pack", num_envs=1024)
    env.reset(seed=0)
    heights = env.items()[:, 0, 2]
    assert built_in - with_peak == pytest.approx(0.1 * heights.mean() / 10, abs=1e-3)


@pytest.mark.slow
def test_a_loop_in_jax_teaches_muscles_to_cross_a_heightfield():
    first, *_, last = numbers_of("jax_muscles.py")
    assert abs(first) < 0.1
    assert last > 0.8  # a lunge gains 0.4 m


@pytest.mark.slow
def test_maskable_ppo_learns_to_pack():
    before, after, _ = numbers_of("sb3_packing.py")
    assert before < 35
    assert after > 48
