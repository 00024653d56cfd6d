import gymnasium
import numpy as np
import pytest
import torch

import worldbatch as wb
from tests.learn import toys
from tests.learn.toys import read_log, score, train


@pytest.mark.parametrize("learner", ["auto", "torch"])
@pytest.mark.parametrize(
    "toy", [toys.Quiz, toys.TwoHeads, toys.Masked, toys.Continuous, toys.Slots, toys.Raster]
)
def test_each_kind_of_action_and_part_is_learnt_and_loads_again(toy, learner, tmp_path):
    train(toy(), tmp_path, learning_rate=0.01, learner=learner)
    assert read_log(tmp_path)[0]["episode_return"] < 0.5
    assert score(wb.load_policy(tmp_path), toy()) > 0.9


def test_a_shared_critic_and_plain_adam_learn_too(tmp_path):
    policy = train(toys.Quiz(), tmp_path, separate_critic=False, muon_rate=0)
    assert policy.agent.critic is None
    assert score(policy, toys.Quiz()) > 0.9


def test_normalising_finds_a_faint_cue_on_a_large_offset(tmp_path):
    assert score(train(toys.BadlyScaled(), tmp_path / "on"), toys.BadlyScaled()) > 0.9
    raw = train(toys.BadlyScaled(), tmp_path / "off", normalise=False)
    assert score(raw, toys.BadlyScaled()) < 0.5


def test_choices_scored_alone_carry_over_to_other_slots_and_actions(tmp_path):
    policy = train(toys.Listed(), tmp_path, hidden=())
    assert score(policy, toys.Listed()) > 0.95
    other = toys.Listed(slots=3, actions=200)
    assert score(policy.attach(other), other) > 0.95


def test_choices_are_scored_in_the_light_of_the_rest_of_the_row(tmp_path):
    env = toys.Listed(signs=(-1, 1))
    assert score(train(env, tmp_path, learning_rate=0.01), env) > 0.9


def test_a_policy_runs_with_more_slots_than_it_trained_with(tmp_path):
    policy, wider = train(toys.Slots(slots=3), tmp_path), toys.Slots(slots=40)
    assert score(policy.attach(wider), wider) > 0.9


def test_only_the_critic_sees_a_part_that_is_for_it(tmp_path):
    agent = train(toys.Secret(), tmp_path, steps=1000, separate_critic=False).agent
    distribution, values = agent(torch.eye(4)[1:])
    assert len(set(distribution.entropy().tolist())) == 1
    assert len(set(values.tolist())) == 3


def test_only_a_recurrent_policy_recalls_a_cue(tmp_path):
    settings = {"steps": 20_000, "learning_rate": 0.01}
    train(toys.Recall(), tmp_path / "with", recurrent=16, **settings)
    assert score(wb.load_policy(tmp_path / "with"), toys.Recall(), steps=3) > 0.9
    assert score(train(toys.Recall(), tmp_path / "without"), toys.Recall(), steps=3) < 0.5


def test_a_users_module_is_trained_and_loads_into_a_fresh_one(tmp_path):
    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 4)

        def forward(self, obs):
            return self.layer(obs).split([3, 1], dim=1)

    train(toys.Quiz(), tmp_path, network=Own())
    assert score(wb.load_policy(tmp_path, network=Own()), toys.Quiz()) > 0.9
    with pytest.raises(wb.InputError, match=r"network was .*Own in training"):
        wb.load_policy(tmp_path)


def test_a_module_with_the_wrong_outputs_is_named(tmp_path):
    with pytest.raises(wb.InputError, match=r"network returned \[\(2, 7\)\], not \[\(2, 3\)"):
        train(toys.Quiz(), tmp_path, network=torch.nn.Linear(3, 7))


def test_an_extra_loss_steers_the_policy(tmp_path):
    def imitate_zero(batch):
        return -10 * batch.distribution.log_prob(torch.zeros_like(batch.samples)).mean()

    policy = train(toys.Quiz(), tmp_path, extra_loss=imitate_zero, steps=4000)
    assert not policy(np.eye(3), deterministic=True).any()


def test_a_schedule_moves_the_deviation_of_continuous_actions(tmp_path):
    policy = train(toys.Continuous(), tmp_path, steps=5120, action_std=1, final_action_std=0.1)
    entropies = [line["entropy"] for line in read_log(tmp_path)]
    assert entropies == sorted(entropies, reverse=True)
    assert policy.agent.log_std.exp().tolist() == pytest.approx([0.19, 0.19], abs=0.01)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_gymnasiums_own_envs_are_learnt(mode, tmp_path):
    env = gymnasium.make_vec(
        "CartPole-v1", 32, "sync", {"autoreset_mode": mode}, max_episode_steps=60
    )
    train(env, tmp_path, steps=40_000, learning_rate=0.005, reward_scale=0.1)
    log = read_log(tmp_path)
    assert log[1]["episode_return"] < 30
    assert np.mean([line["episode_return"] for line in log[-5:] if line["episodes"]]) > 50


def test_the_return_of_a_short_seeded_driving_run_clearly_rises(tmp_path):
    small = {"num_envs": 512, "batch_size": 8192, "minibatch_size": 1024, "hidden": (64, 64)}
    wb.train("drive", tmp_path, steps=300_000, towns=4, threads=1, quiet=True, **small)
    log = read_log(tmp_path)

    def mean(name, lines):
        return np.average([x[name] for x in lines], weights=[x["episodes"] for x in lines])

    assert mean("episode_return", log[-6:]) > mean("episode_return", log[:6]) + 0.7
    assert mean("episode_off_road_rate", log[-6:]) < mean("episode_off_road_rate", log[:6]) / 2
