"""Each test plants a number that is not finite, or a row that cannot act."""

import itertools
import math
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import worldbatch as wb
from examples import new_family
from tests.learn import toys
from tests.learn.toys import read_log, score, train


def assert_every_checkpoint_is_finite(run):
    files = list(run.glob("checkpoints/*/*.safetensors"))
    assert files
    assert all(each.isfinite().all() for file in files for each in load_file(file).values())


def nan_loss(batch):
    return batch.values.sum() * math.nan


def nan_gradient(batch):
    return (batch.values - batch.values).sqrt().sum()


@pytest.mark.parametrize("poison", [nan_loss, nan_gradient])
def test_a_bad_update_is_skipped_and_counted(poison, tmp_path):
    calls = itertools.count()

    def now_and_then(batch):
        return poison(batch) if next(calls) % 8 == 0 else torch.zeros(())

    policy = train(toys.Quiz(), tmp_path, extra_loss=now_and_then, steps=5120)
    assert read_log(tmp_path)[-1]["skipped_updates"] == 5
    assert score(policy, toys.Quiz()) > 0.9
    assert_every_checkpoint_is_finite(tmp_path)


@toys.each_learner
def test_an_update_whose_loss_overflows_is_skipped(learner, tmp_path):
    class Jackpot(toys.Quiz):
        def mark(self, actions):
            return super().mark(actions) * (1e30 if self.steps == 10 else 1)

    policy = train(Jackpot(), tmp_path, learner=learner)
    assert read_log(tmp_path)[-1]["skipped_updates"] == 4  # those of one rollout
    assert score(policy, toys.Quiz()) > 0.9


def test_native_weights_that_are_not_finite_give_legal_actions(tmp_path):
    for toy in toys.Masked, toys.Listed, toys.Continuous:
        policy, env = train(toy(), tmp_path / toy.__name__, steps=1), toy()
        weights = {n: w * (math.nan if "head" in n else 1) for n, w in policy.state_dict().items()}
        policy = type(policy)(weights, policy.manifest, policy.path)
        env.step(policy(*env.reset(seed=0)))
        with pytest.raises(wb.Error, match="is not finite"):
            policy.save(tmp_path / "copy")


def test_a_loss_that_stays_bad_stops_the_run_and_names_the_last_good_checkpoint(tmp_path):
    lines = []

    def after_a_while(batch):
        return nan_loss(batch) if len(lines) >= 4 else torch.zeros(())

    settings = {"extra_loss": after_a_while, "checkpoint_seconds": 0, "patience": 3}
    with pytest.raises(wb.TrainingError, match=r"loss .* not finite in 3 rollouts.*00000004$"):
        train(toys.Quiz(), tmp_path, callback=lines.append, **settings)
    assert wb.load_policy(tmp_path).manifest.progress.iteration == 4
    assert_every_checkpoint_is_finite(tmp_path)


@wb.stage
def explode(model, state, row):
    """Corrupt a puck's state, which only its family's own observation shows."""
    if state.clock[model.world[row]] == 3 and row < 5:
        state.velocity[row, 0] = math.nan


class Exploding(new_family.PuckEnv):
    @classmethod
    def describe(cls, options):
        blueprint = super().describe(options)
        return wb.Blueprint(**vars(blueprint) | {"advance": [*blueprint.advance, explode]})


@pytest.mark.parametrize("recurrent", [0, 4])
@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_world_whose_state_turns_nan_is_reset_and_counted(mode, recurrent, tmp_path):
    with Exploding(autoreset_mode=mode, terminations={"home": None}, copy=False) as env:
        train(env, tmp_path, steps=2000, recurrent=recurrent)
    last = read_log(tmp_path)[-1]
    # Five worlds break in their third step, and restart in the next.
    assert last["non_finite_worlds"] == pytest.approx(5 * 8 * last["iteration"] // 4, abs=5)
    assert last["skipped_updates"] == 0
    assert_every_checkpoint_is_finite(tmp_path)


@wb.stage
def not_a_number(model, state, row):
    return math.nan


def test_worlds_that_stay_broken_stop_the_run(tmp_path):
    env = wb.make("puck", rewards={"bad": (not_a_number, 1)})
    with env, pytest.raises(wb.TrainingError, match=r"rewards were not finite.*00000000$"):
        train(env, tmp_path, patience=2)


@toys.each_learner
@pytest.mark.parametrize("result", [0, 1])
def test_a_foreign_envs_infinite_observation_or_reward_restarts_that_row(result, learner, tmp_path):
    class Spoilt(gymnasium.vector.VectorWrapper):
        steps = 0

        def step(self, actions):
            results, self.steps = self.env.step(actions), self.steps + 1
            if self.steps == 3:
                results[result][2] = np.inf
            return results

        def reset(self, *, seed=None, options=None):
            self.last_reset = options and options["reset_mask"].tolist()
            return self.env.reset(seed=seed, options=options)

    env = Spoilt(gymnasium.make_vec("CartPole-v1", 4, "sync"))
    train(env, tmp_path, steps=100, batch_size=64, learner=learner)
    last = read_log(tmp_path)[-1]
    assert (last["non_finite_worlds"], last["skipped_updates"]) == (1, 0)
    assert env.last_reset == [False, False, True, False]


@toys.each_learner
@pytest.mark.parametrize("toy", [toys.Masked, toys.Listed])
def test_a_row_with_no_legal_action_is_counted_and_harms_no_other(toy, learner, tmp_path):
    class Stuck(toy):
        def ask(self, **parts):
            super().ask(**parts)
            self.legal[:2] = self.obs[0] = 0

    policy = train(Stuck(), tmp_path, steps=12 * 512, learner=learner)
    last = read_log(tmp_path)[-1]
    assert (last["no_legal_action"], last["skipped_updates"]) == (2 * (12 * 8 + 1), 0)
    assert score(policy, toy()) > 0.9


def test_an_env_that_never_has_an_active_row_stops_the_run(tmp_path):
    class Empty(toys.Quiz):
        def ask(self, cue):
            super().ask(cue)
            self.info = {"active": np.zeros(self.num_envs, bool)}

    with pytest.raises(wb.TrainingError, match="no row was active"):
        train(Empty(), tmp_path)


def test_weights_that_are_not_finite_give_legal_actions_and_are_never_saved(tmp_path):
    for toy in toys.Masked, toys.Continuous:
        policy, env = train(toy(), tmp_path / toy.__name__, steps=1), toy()
        policy.agent.head.weight.data.fill_(math.nan)
        env.step(policy(*env.reset(seed=0)))
        with pytest.raises(wb.Error, match=r"head\.weight is not finite"):
            policy.save(tmp_path / "copy")
        assert not (tmp_path / "copy").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity mask, and a safe fork")
def test_a_run_ends_on_one_core_and_in_the_forked_child_of_a_process_with_threads(tmp_path):
    program = """
import multiprocessing, os, sys, torch
from tests.learn import toys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
torch.set_num_threads(4)
torch.ones(512, 512) @ torch.ones(512, 512)  # starts OpenMP's threads, which a fork leaves behind
def train(name, threads):
    toys.train(toys.Slots(), f"{sys.argv[1]}/{name}", steps=1024, threads=threads, shard_size=8)
train("parent", None)
child = multiprocessing.get_context("fork").Process(target=train, args=("child", 4), daemon=True)
child.start()
child.join(120)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=300)
    assert [read_log(tmp_path / name)[-1]["steps"] for name in ("parent", "child")] == [1024] * 2
