"""Tiny tasks that each need one ability of the trainer, and that a random policy fails."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import worldbatch as wb


def part(name, features, kind="vector", extent=(), **more):
    return wb.Part(name, tuple(wb.Feature(f"f{i}") for i in range(features)), kind, extent, **more)


class Quiz(VectorEnv):
    """An episode is one question, and the best answer earns 1."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    parts = (part("cue", 3),)
    single_action_space = Discrete(3)

    def __init__(self, num_envs=64):
        self.num_envs, self.layout = num_envs, wb.Layout(self.parts)
        self.single_observation_space = Box(-np.inf, np.inf, (self.layout.width,), np.float32)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.rows, self.steps = np.arange(num_envs), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.next_question()

    def step(self, actions):
        assert actions in self.action_space
        self.steps += 1
        reward, ended = self.mark(actions).astype(np.float32), np.ones(self.num_envs, bool)
        obs, info = self.next_question()
        return obs, reward, ended, ~ended, info

    def next_question(self):
        self.obs, self.info = np.zeros((self.num_envs, self.layout.width), np.float32), {}
        self.ask(**self.layout.split(self.obs))
        return self.obs, self.info

    def ask(self, cue):
        self.answer = self.np_random.integers(3, size=self.num_envs)
        cue[self.rows, self.answer] = 1

    def mark(self, actions):
        return actions == self.answer


class BadlyScaled(Quiz):
    def ask(self, cue):
        super().ask(cue)
        cue[:] = 1000 + cue / 50


class TwoHeads(Quiz):
    single_action_space = MultiDiscrete([3, 4], start=[0, 10])

    def mark(self, actions):
        return (actions[:, 0] == self.answer) & (actions[:, 1] == 13 - self.answer)


class Masked(Quiz):
    """The answer is hidden, but it is the highest legal action."""

    single_action_space = Discrete(6)

    def ask(self, cue):
        self.legal = self.np_random.random((self.num_envs, 6)) < 0.5
        self.legal[:, 0] = True
        self.answer, self.info = 5 - self.legal[:, ::-1].argmax(1), {"action_mask": self.legal}

    def mark(self, actions):
        assert (self.legal[self.rows, actions] | ~self.legal.any(1)).all()
        return super().mark(actions)


class Continuous(Quiz):
    single_action_space = Box(np.float32([2, -np.inf]), np.float32([6, np.inf]))

    def mark(self, actions):
        return 1 - abs(actions[:, 0] - 3 - self.answer) / 2 - abs(actions[:, 1] + 1) / 2


class Slots(Quiz):
    """One slot among distractors and empty ones holds the cue."""

    def __init__(self, num_envs=64, slots=5):
        self.parts = (part("things", 4, "slots", (slots,)),)
        super().__init__(num_envs)

    def ask(self, things):
        things[:, 3] = self.np_random.random(things[:, 3].shape) < 0.5
        slot = self.np_random.integers(things.shape[2], size=self.num_envs)
        self.answer = self.np_random.integers(3, size=self.num_envs)
        things[self.rows, self.answer, slot], things[self.rows, 3, slot] = 1, 0


class Raster(Quiz):
    """Which third of the image holds the dot?"""

    parts = (part("image", 1, "raster", (6, 5)),)

    def ask(self, image):
        line, column = self.np_random.integers((6, 5), size=(self.num_envs, 2)).T
        image[self.rows, 0, line, column], self.answer = 1, line // 2


class Listed(Quiz):
    """Of the listed actions, the legal one whose worth times the row's sign is greatest wins."""

    def __init__(self, num_envs=64, slots=5, actions=50, signs=(1,)):
        self.parts = (part("sign", 1), part("offers", 2, "choices", (slots,)))
        self.single_action_space, self.signs = Discrete(actions), signs
        super().__init__(num_envs)

    def ask(self, sign, offers):
        rng, actions = self.np_random, self.single_action_space.n
        sign[:, 0] = rng.choice(self.signs, self.num_envs)
        offers[:, 0] = rng.permuted(np.indices(offers[:, 0].shape)[1], axis=1) + 1
        listed = rng.random((self.num_envs, actions)).argsort()[:, : offers.shape[2]]
        filled, legal = rng.random((2, *listed.shape)) < 0.8
        filled[:, 0] = legal[:, 0] = True
        offers[:, 1] = listed
        offers *= filled[:, None]
        self.legal = np.zeros((self.num_envs, actions), bool)
        self.legal[self.rows[:, None], listed] = legal & filled
        best = np.where(filled & legal, offers[:, 0] * sign, -np.inf).argmax(1)
        self.answer, self.info = listed[self.rows, best], {"action_mask": self.legal}

    def mark(self, actions):
        assert (self.legal[self.rows, actions] | ~self.legal.any(1)).all()
        return actions == self.answer


class Secret(Quiz):
    """The answer is shown to the critic alone."""

    parts = (part("blank", 1), part("cue", 3, critic_only=True))

    def ask(self, blank, cue):
        super().ask(cue)


class Recall(Quiz):
    """The cue is shown two steps before the answer counts."""

    def step(self, actions):
        if self.steps % 3 == 2:
            return super().step(actions)
        self.steps += 1
        nothing = np.zeros(self.num_envs, bool)
        info = {"episode_start": nothing}
        return np.zeros_like(self.obs), nothing.astype(np.float32), nothing, nothing, info

    def next_question(self):
        return super().next_question()[0], {"episode_start": np.ones(self.num_envs, bool)}


QUICK = {
    "steps": 10_000,
    "batch_size": 512,
    "minibatch_size": 256,
    "hidden": (32,),
    "critic_hidden": (32,),
    "slot_channels": (16,),
    "learning_rate": 0.02,
    "threads": 1,
    "quiet": True,
}


each_learner = pytest.mark.parametrize("learner", ["native", "torch"])


def train(env, out, **settings):
    return wb.train(env, out, **(QUICK | settings))


def score(policy, env, episodes=4, steps=1):
    """Return the mean reward of an episode under the policy's likeliest actions."""
    env.steps = 0
    (obs, info), total = env.reset(seed=1), 0.0
    for _ in range(episodes * steps):
        obs, reward, _, _, info = env.step(policy(obs, info, deterministic=True))
        total += reward.mean()
    return total / episodes


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
