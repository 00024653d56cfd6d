from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import worldbatch as wb
from tests.learn import toys
from tests.learn.toys import read_log, train
from worldbatch.learn.pytorch.distributions import Categorical, Gaussian
from worldbatch.learn.pytorch.learner import compute_gae
from worldbatch.learn.pytorch.optimiser import newton_schulz


def naive_advantage(rollout, step, row, gamma, decay):
    """Sum the discounted errors of a row's steps, up to the end of the episode or the rollout."""
    steps = [each for each in range(step, len(rollout.values)) if rollout.active[each, row]]
    values = [*rollout.values[steps, row], rollout.last_values[row]]
    total = 0
    for ahead, each in enumerate(steps):
        ended = rollout.ended[each, row]
        following = rollout.final_values[each, row] if ended else values[ahead + 1]
        error = rollout.rewards[each, row] + gamma * following - values[ahead]
        total += (gamma * decay) ** ahead * error
        if ended:
            break
    return total


def test_advantages_equal_a_naive_sum_at_every_index():
    torch.manual_seed(0)
    rewards, values, finals = torch.randn(3, 12, 20)
    idle, ended, truncated = torch.rand(3, 12, 20) < 0.3
    rollout = SimpleNamespace(
        rewards=rewards,
        values=values.masked_fill(idle, torch.nan),
        final_values=finals * truncated,
        last_values=torch.randn(20),
        active=~idle,
        ended=ended,
    )
    advantages = compute_gae(rollout, 0.9, 0.8)
    for step, row in np.ndindex(12, 20):
        expected = 0 if idle[step, row] else naive_advantage(rollout, step, row, 0.9, 0.8)
        assert advantages[step, row] == pytest.approx(float(expected), abs=1e-5)


class TwoRooms(gymnasium.Env):
    """Shows 0 and then 1 for ever. A step from 1 earns 1, and the second step ends the episode."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, truncates):
        self.truncates = truncates

    def reset(self, **_):
        self.room = 0
        return np.float32([0]), {}

    def step(self, action):
        ended, self.room = self.room == 1, 1
        return np.float32([1]), float(ended), ended > self.truncates, ended & self.truncates, {}


@toys.each_learner
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(("truncates", "values"), [(False, [0.5, 1]), (True, [1, 2])])
def test_only_a_truncated_episode_keeps_its_final_value(mode, truncates, values, learner, tmp_path):
    env = gymnasium.vector.SyncVectorEnv([lambda: TwoRooms(truncates)] * 4, autoreset_mode=mode)
    sizes = {"steps": 1200, "batch_size": 48, "minibatch_size": 48}
    policy = train(env, tmp_path, gamma=0.5, learner=learner, **sizes)
    assert policy.agent(torch.tensor([[0.0], [1.0]]))[1].tolist() == pytest.approx(values, abs=0.08)


class HalfIdle(toys.Quiz):
    def __init__(self, junk):
        super().__init__()
        self.junk = junk

    def ask(self, cue):
        super().ask(cue)
        cue[::2], self.info = self.junk, {"active": self.rows % 2 == 1}

    def mark(self, actions):
        return np.where(self.rows % 2, super().mark(actions), self.junk)


@pytest.mark.parametrize("recurrent", [0, 8])
def test_idle_rows_never_reach_the_network_and_are_not_counted(recurrent, tmp_path):
    sizes, settings = [], {"steps": 512, "recurrent": recurrent}
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, _: (
            sizes.append(len(inputs[0])) if isinstance(module, torch.nn.Linear) else None
        )
    ):
        one, other = (
            train(HalfIdle(junk), tmp_path / str(junk), learner="torch", **settings).agent
            for junk in (0, 1e6)
        )
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert [line["steps"] for line in read_log(tmp_path / "0")] == [256, 512]
    assert set(sizes) == {1, 2, 32, 128}  # the warm-up, half of the rows, half of a minibatch


def test_idle_rows_change_nothing_for_the_native_learner(tmp_path):
    one, other = (train(HalfIdle(junk), tmp_path / str(junk), steps=512) for junk in (0, 1e6))
    np.testing.assert_equal(one.state_dict(), other.state_dict())
    assert [line["steps"] for line in read_log(tmp_path / "0")] == [256, 512]


@pytest.mark.parametrize(
    ("toy", "recurrent", "learner"),
    [(toys.Slots, 0, "native"), (toys.Slots, 0, "torch"), (toys.Recall, 8, "torch")],
)
def test_threads_that_share_a_batch_make_the_update_of_one(toy, recurrent, learner, tmp_path):
    logs = []
    for threads in 1, 3:
        settings = {"threads": threads, "shard_size": 8, "recurrent": recurrent, "muon_rate": 0}
        train(toy(), tmp_path / str(threads), steps=512, learner=learner, **settings)
        logs += read_log(tmp_path / str(threads))
    for name in "episode_return", "gradient_norm", "value_loss", "kl":
        assert logs[1][name] == pytest.approx(logs[0][name], rel=1e-3)


@pytest.mark.parametrize("toy", [toys.Recall, toys.Listed, toys.Continuous])
def test_the_first_update_sees_the_probabilities_with_which_the_policy_acted(toy, tmp_path):
    train(toy(), tmp_path, steps=4096, recurrent=8, epochs=1, minibatch_size=512)
    assert max(line["kl"] for line in read_log(tmp_path)) < 1e-9


def test_learning_from_a_share_of_the_samples_keeps_the_gradient(tmp_path):
    class Rare(toys.Quiz):
        def mark(self, actions):
            return super().mark(actions) * (self.rows < 50)

    lines, sizes = [], []

    def count(batch):
        sizes.append(len(batch.obs))
        return torch.zeros(())

    for share in 1, 0.2:
        settings = {"batch_size": 16_000, "minibatch_size": 16_000, "epochs": 1, "steps": 1}
        train(Rare(2000), tmp_path / str(share), update_share=share, extra_loss=count, **settings)
        lines += read_log(tmp_path / str(share))
    assert sizes[1] < 0.25 * sizes[0]
    for name in "gradient_norm", "value_loss", "entropy":
        assert lines[1][name] == pytest.approx(lines[0][name], rel=0.1)


def test_the_rate_falls_to_zero_over_the_end_of_the_budget(tmp_path):
    train(toys.Quiz(), tmp_path, steps=8 * 512, anneal=0.5, learning_rate=0.04)
    rates = [line["learning_rate"] for line in read_log(tmp_path)]
    assert rates == pytest.approx([0.04] * 5 + [0.03, 0.02, 0.01])


def test_a_budget_in_minutes_ends_the_run_with_the_iteration_that_spends_it(tmp_path):
    train(toys.Quiz(), tmp_path, steps=None, minutes=0.003)
    *earlier, last = (line["seconds"] for line in read_log(tmp_path))
    assert max(earlier, default=0) < 0.18 <= last


def test_samples_follow_the_legal_probabilities():
    logits, legal = torch.tensor([[0.0, 9, 1, 2, 9]]), torch.tensor([[1, 0, 1, 1, 0]]).bool()
    noise = torch.linspace(0, 1 - 2**-24, 10_000)[:, None]
    distribution = Categorical(logits.expand(10_000, 5), [5], legal, torch.zeros(1))
    counts = distribution.sample(noise)[:, 0].bincount(minlength=5)
    expected = torch.distributions.Categorical(logits=logits[0].where(legal[0], -torch.inf))
    assert counts[1] == counts[4] == 0
    torch.testing.assert_close(counts / 10_000, expected.probs, atol=2e-4, rtol=0)
    torch.testing.assert_close(distribution.entropy()[0], expected.entropy())


def test_the_gaussian_agrees_with_torchs():
    mean, log_std = torch.randn(5000, 2), torch.tensor([-1.0, 0.5])
    ours = Gaussian(mean, log_std, -torch.ones(2), torch.ones(2))
    theirs = torch.distributions.Normal(mean, log_std.exp())
    sample = ours.sample(torch.linspace(0, 1, 5001)[:-1, None])
    torch.testing.assert_close((sample - mean).std(0), log_std.exp(), rtol=0.01, atol=0)
    torch.testing.assert_close(ours.log_prob(sample), theirs.log_prob(sample).sum(1))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1))


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_keeps_a_matrixs_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 1e-3
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ newton_schulz(matrix) @ right.T
    torch.testing.assert_close(sizes, sizes.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.25


def test_worlds_are_spread_over_the_phases_of_an_episode(tmp_path):
    with wb.make("drive", towns=1, num_envs=400, episode_length=12) as env:
        train(env, tmp_path, steps=6000, batch_size=3200)
        assert len(set(env.read("clock")[0])) > 6
