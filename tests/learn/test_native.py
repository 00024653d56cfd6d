"""The native learner against its oracle, the torch learner, on seeded random networks."""

import contextlib
import dataclasses
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from torch.distributions import Categorical, kl_divergence

import worldbatch as wb
from examples.new_family import PuckEnv
from tests.learn import toys
from tests.learn.toys import part, read_log, score, train
from worldbatch.learn.cloning import anchor_config
from worldbatch.learn.distributed import Distributed
from worldbatch.learn.native.learner import NativeLearner
from worldbatch.learn.network_spec import NetworkSpec
from worldbatch.learn.ppo import LOSS_METRICS, PPO, Anchor, Targets
from worldbatch.learn.pytorch.actor import TorchActor
from worldbatch.learn.pytorch.learner import TorchLearner
from worldbatch.learn.pytorch.networks import build_agent
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import TrainingEnv

SPACES = {
    "discrete": Discrete(19, start=-3),
    "heads": MultiDiscrete([3, 1, 21], start=[0, 5, -2]),
    "gaussian": Box(np.float32([2, -np.inf, 0]), np.float32([6, np.inf, np.inf])),
    "choices": Discrete(30),
}


class Noise(toys.Quiz):
    """Random rows, whatever the actions: some idle, some without a legal action, some truncated."""

    def __init__(self, parts, space, has_mask, rows):
        self.parts, self.single_action_space, self.has_mask = parts, space, has_mask
        super().__init__(rows)
        self.taken = []

    def step(self, actions):
        assert actions in self.action_space
        self.taken.append(actions[self.info["active"]])
        final_obs = self.next_question()[0]
        obs, info = self.next_question()
        terminated, truncated = self.np_random.random((2, self.num_envs)) < 0.2
        reward = self.np_random.normal(size=self.num_envs)
        return obs, reward, terminated, truncated, info | {"final_obs": final_obs}

    def ask(self, **views):
        rng = self.np_random
        for each in self.parts:
            view = views[each.name]
            view[:] = rng.normal(1, 2, view.shape)
            if each.kind == "choices":
                view[:, -1] = rng.integers(30, size=view[:, -1].shape)
            if each.extent:
                view *= rng.random((self.num_envs, 1, *each.extent)) < rng.random()
        self.info = {"active": rng.random(self.num_envs) < 0.8}
        if self.has_mask:
            width = EnvSignature.of(self).actions.outputs
            self.info["action_mask"] = rng.random((self.num_envs, width)) < rng.random()


@st.composite
def cases(draw):
    widths = st.integers(1, 70)
    layers = st.lists(widths, max_size=2).map(tuple)
    kind = draw(st.sampled_from(sorted(SPACES)))
    parts = []
    for index in range(draw(st.integers(1, 3))):
        hidden = index > 0 and draw(st.booleans())
        if draw(st.booleans()):
            parts.append(part(f"v{index}", draw(widths), critic_only=hidden))
        else:
            size = draw(st.integers(1, 20)), "slots", (draw(st.integers(1, 21)),)
            more = {"critic_only": hidden, "interleaved": draw(st.booleans())}
            parts.append(part(f"s{index}", *size, **more))
    if kind == "choices":
        parts.append(part("offers", draw(st.integers(2, 20)), "choices", (draw(widths),)))
    config = wb.TrainConfig(
        hidden=draw(layers),
        critic_hidden=draw(layers),
        choice_hidden=(draw(widths), *draw(layers)),
        slot_channels=(draw(widths), draw(widths)),
        activation=draw(st.sampled_from(["relu", "elu", "tanh"])),
        separate_critic=draw(st.booleans()),
        muon_rate=draw(st.sampled_from([0.01, 0])),
        final_action_std=draw(st.sampled_from([None, 0.3])),
        seed=draw(st.integers(0, 1000)),
        threads=draw(st.sampled_from([1, 3])),
        shard_size=16,
        batch_size=8,
        entropy_weight=0.1,
        anchor_weight=draw(st.sampled_from([0.7, 0])) if kind in ("discrete", "heads") else 0,
    )
    env = tuple(parts), SPACES[kind], draw(st.booleans()), draw(st.sampled_from([3, 70]))
    return env, config


def random_anchor(signature, config):
    own = anchor_config(signature.layout, config)
    weights = NetworkSpec.of(signature.layout, signature.actions, own).initial_weights(own)
    weights["head.weight"] *= 100
    for name, array in weights.items():
        if name.endswith((".mean", ".scale")):
            array += 0.3
    return Anchor(own, weights)


@contextlib.contextmanager
def twins(env, config):
    """Both learners, with the same random weights, after a rollout on the same noise."""
    envs = [TrainingEnv.of(Noise(*env), config.seed, may_stay_on_gpu=False) for _ in range(2)]
    signature = EnvSignature.of(envs[0].env)
    native = NativeLearner(envs[0], signature, config, config.threads)
    oracle = TorchLearner(envs[1], build_agent(signature, config, None), config, 1)
    with contextlib.closing(native), contextlib.closing(oracle):
        rng, weights = np.random.default_rng(config.seed), native.state_dict()
        for name, array in weights.items():
            if not name.endswith("sums"):
                array += rng.normal(0, 0.1, array.shape)
        native.load(weights)
        oracle.load({name: torch.tensor(each) for name, each in weights.items()})
        if config.anchor_weight:
            for learner in native, oracle:
                learner.set_anchor(random_anchor(signature, config))
        native.seed(0)
        noise = native.uniform(*oracle.rollout.samples.shape)
        native.seed(0)
        native.collect()
        oracle.rollout.collect(torch.tensor(noise))
        yield native, oracle, [each.env for each in envs]


def assert_near(ours, theirs, tolerance=2e-4):
    theirs = np.asarray(theirs)
    scale = max(abs(theirs).max(initial=0), 1e-3)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


@settings(max_examples=60)
@given(cases())
def test_actions_values_gradients_and_updates_agree_with_torch(case):
    env, config = case
    with twins(env, config) as (native, oracle, envs):
        active = native.active
        assert (active == oracle.active.numpy()).all()
        assert_near(*(np.concatenate(each.taken) for each in envs))
        assert_near(native.values[active], oracle.values[active])
        assert_near(native.compute_gae(), oracle.compute_gae())

        rng = np.random.default_rng(0)
        targets = Targets(
            *np.float32([*rng.normal(size=(2, *active.shape)), rng.random(active.shape)])
        )
        tensors = Targets(*map(torch.tensor, targets))
        for _ in range(3):  # after the first, the ratios are not 1, and some are clipped
            samples = rng.permutation(np.flatnonzero(active))
            sums = oracle.loss_sums(torch.tensor(samples), tensors, 0.1)
            ours = native.loss_sums(samples, targets, 0.1)
            size = len(ours) - len(LOSS_METRICS) - 1
            assert_near(ours[:size], sums[:size], 1e-3)
            assert_near(ours[size:], sums[size:])
            gradient = rng.normal(size=size).astype(np.float32)
            native.step(gradient, 3)
            oracle.step(torch.tensor(gradient), 3)
            for name, array in oracle.optimiser_state().items():
                assert_near(native.optimiser_state()[name], array)

        native.update_normaliser(samples, lambda sums: sums)
        oracle.update_normaliser(torch.tensor(samples), lambda sums: sums)
        assert native.state_dict().keys() == oracle.state_dict().keys()
        for name, tensor in oracle.state_dict().items():
            assert_near(native.state_dict()[name], tensor)


def test_the_anchors_term_is_the_kl_divergence_from_it_to_the_policy():
    config = wb.TrainConfig(batch_size=8, threads=3, shard_size=16, value_weight=0, anchor_weight=2)
    parts = part("cue", 3), part("things", 4, "slots", (5,))
    with twins((parts, SPACES["heads"], False, 70), config) as (native, oracle, envs):
        signature = EnvSignature.of(envs[0])
        own, weights = random_anchor(signature, config)
        anchor = TorchActor.of(weights, signature, own).agent
        samples = np.flatnonzero(native.active)
        obs = oracle.rollout.gather_obs(torch.tensor(samples))

        def heads(agent):
            logits = agent.head(agent.actor(agent.layout.split(obs), agent.normaliser, None))
            return [Categorical(logits=each) for each in logits.split([3, 1, 21], dim=1)]

        divergence = sum(map(kl_divergence, heads(anchor), heads(oracle.agent))).sum()
        parameters = list(oracle.agent.parameters())
        wanted = torch.autograd.grad(2 * divergence, parameters, materialize_grads=True)
        zeros = np.zeros_like(native.values)
        sums = native.loss_sums(samples, Targets(zeros, zeros, zeros + native.active), 0)
    gradient, metrics = np.split(sums[:-1], [-len(LOSS_METRICS)])
    assert_near(gradient, torch.cat([each.flatten() for each in wanted]))
    assert_near(metrics[LOSS_METRICS.index("anchor_kl")], divergence.item())


def test_explained_variance_is_one_for_a_perfect_critic_and_zero_for_a_constant():
    config = wb.TrainConfig(batch_size=8, threads=1)
    with twins(((part("cue", 3),), Discrete(3), False, 70), config) as (native, _, _):
        ppo = PPO(native, config, Distributed("cpu"))
        targets = ppo.estimate_targets()
        native.values[:] = targets.returns
        assert ppo.explained_variance(targets) == pytest.approx(1)
        native.values[:] = 5
        assert ppo.explained_variance(targets) == pytest.approx(0, abs=1e-5)


def last_tensors(run):
    return load_file(max(run.glob("checkpoints/*")) / "policy.safetensors")


def untimed(run):
    return [{k: v for k, v in line.items() if "second" not in k} for line in read_log(run)]


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize(
    ("task", "options"),
    [("drive", {"towns": 2}), ("legged", {}), ("pack", {"placement_slots": 9})],
)
def test_threads_that_run_whole_rollouts_learn_what_stepping_from_the_host_does(
    task, options, mode, tmp_path, monkeypatch
):
    options = options | {"num_envs": 70, "episode_length": 11, "autoreset_mode": mode, "threads": 2}
    for name in "fused", "stepped":
        with wb.make(task, **options) as env:
            assert env.monitor().has_chunk_program == (name == "fused")
            train(env, tmp_path / name, steps=2500, threads=2, shard_size=16)
            monkeypatch.setattr(type(env), "_needs_host", True)
    assert untimed(tmp_path / "fused") == untimed(tmp_path / "stepped")
    np.testing.assert_equal(*(last_tensors(tmp_path / name) for name in ("fused", "stepped")))


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize("task", ["drive", "legged", "pack"])
def test_the_envs_own_statistics_are_those_that_the_host_works_out(task, mode, monkeypatch):
    monkeypatch.setattr(
        TrainingEnv, "_draw_stagger_steps", lambda s, _: np.zeros(s.num_worlds, "i")
    )
    totals = []
    for wrap in lambda env: env, gymnasium.vector.VectorWrapper:
        with wb.make(task, num_envs=40, episode_length=25, autoreset_mode=mode) as env:
            stepped = TrainingEnv.of(wrap(env), 0, may_stay_on_gpu=False)
            for _ in range(60):
                stepped.step(env.action_space.sample())
            totals.append(stepped.pop_totals())
    assert totals[0]["episodes"] > 40
    assert totals[0] == pytest.approx(totals[1], rel=1e-4)


@pytest.mark.parametrize("learners", [("native", "torch"), ("torch", "native")])
@pytest.mark.parametrize("final_action_std", [None, 0.3])
def test_either_learner_resumes_the_others_run(learners, final_action_std, tmp_path, caplog):
    first, second = learners
    given = {"steps": 3000, "final_action_std": final_action_std}
    train("puck", tmp_path, learner=first, callback=lambda line: line["iteration"] < 3, **given)
    wb.train("puck", tmp_path, resume=True, learner=second, quiet=True)
    assert "new episodes" not in caplog.text
    state = load_file(max(tmp_path.glob("checkpoints/*")) / "trainer.safetensors")
    assert state["optimiser.updates"] == 4 * len(read_log(tmp_path)) > 12


@pytest.mark.parametrize("toy", [toys.TwoHeads, toys.Continuous, toys.Listed, toys.Secret])
def test_a_policy_draws_the_same_actions_with_either_backend(toy, tmp_path):
    policy, env = train(toy(), tmp_path, steps=1000), toy()
    obs, info = env.reset(seed=0)
    info["active"] = env.rows % 3 > 0
    natively = policy(obs, info)
    policy.reset()
    with_torch = policy(torch.tensor(obs), info)
    assert (type(natively), natively.dtype) == (np.ndarray, with_torch.numpy().dtype)
    np.testing.assert_allclose(natively, with_torch, atol=1e-4)


def test_a_policy_acts_in_an_env_without_the_critics_part(tmp_path):
    class Hinted(toys.Quiz):
        parts = (part("secret", 5, critic_only=True), *toys.Quiz.parts)

        def ask(self, secret, cue):
            super().ask(cue)

    assert score(train(Hinted(), tmp_path).attach(toys.Quiz()), toys.Quiz()) > 0.9


@pytest.mark.parametrize(
    ("toy", "given", "named"),
    [
        (toys.Raster, {}, "the raster 'image'"),
        (toys.Quiz, {"recurrent": 4}, "recurrent=4"),
        (toys.Quiz, {"precision": "bfloat16"}, "precision='bfloat16'"),
        (toys.Quiz, {"extra_loss": lambda batch: batch.values * 0}, "extra_loss="),
    ],
)
def test_what_needs_torch_is_named_by_auto_and_refused_by_native(
    toy, given, named, tmp_path, capsys
):
    with pytest.raises(wb.InputError, match=f"learner='native' does not cover {named}"):
        train(toy(), tmp_path / "refused", learner="native", **given)
    assert not (tmp_path / "refused").exists()
    train(toy(), tmp_path / "run", steps=1, quiet=False, **given)
    assert capsys.readouterr().err.splitlines()[0] == f"torch learner, for {named}"


def test_a_users_stage_that_fails_inside_a_rollout_is_named_by_its_line(tmp_path):
    def reckless(model, state, row):
        return state.reward[row + 1000 * (state.clock[model.world[row]] > 3)]

    with wb.make("puck", rewards={"reckless": (wb.stage(reckless), 1)}, threads=2) as env:
        with pytest.raises(wb.InputError, match=r"IndexError.*test_native\.py"):
            train(env, tmp_path, threads=2)
        with pytest.raises(wb.Error, match="reset"):
            env.step(env.action_space.sample())


def test_without_torch_the_defaults_train_and_act_and_the_rest_gives_the_command(tmp_path):
    program = """
import sys
sys.modules["torch"] = None
import worldbatch as wb
small = {"steps": 1, "num_envs": 16, "batch_size": 128}
for task in "drive", "legged", "pack":
    for policy in wb.load_policy(task), wb.train(task, f"{sys.argv[1]}/{task}", **small):
        with policy.make_env(num_envs=4) as env:
            env.step(policy(*env.reset()))
try:
    wb.train("pack", f"{sys.argv[1]}/other", recurrent=8, **small)
except wb.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.stdout.endswith('pip install "worldbatch[train]"\n'), done.stderr
    assert done.stderr.count("native learner\n") == 3


def puck_with(fields, **changes):
    """Return a family like the example's, whose state has these fields too."""
    hints = {name: hint for name, (hint, _) in fields.items()}
    declared = {name: field for name, (_, field) in fields.items()}

    class Changed(PuckEnv):
        @classmethod
        def describe(cls, options):
            blueprint = super().describe(options)
            state = type("State", (blueprint.state,), {"__annotations__": hints, **declared})
            return dataclasses.replace(blueprint, state=state, **changes)

    return Changed


@wb.stage
def allow_the_third_action(model, state, row):
    state.action_mask[row, 2] = 1


@wb.stage
def is_illegal(model, state, row):
    return state.action[row, 0] != 2


@pytest.mark.parametrize("kind", [wb.Bools, wb.Ints])
def test_a_familys_mask_binds_whatever_its_type(kind, tmp_path):
    family = puck_with(
        {"action_mask": (kind, wb.array("rows", 4))},
        action_space=Discrete(4),
        start=[allow_the_third_action],
        advance=[],
        info=("action_mask",),
        rewards={"illegal": (is_illegal, -1.0)},
        terminations={},
    )
    with family(episode_length=5) as env:
        train(env, tmp_path, steps=1000)
    assert {line["episode_return"] for line in read_log(tmp_path)} == {0}


def test_a_field_with_a_name_that_the_env_keeps_for_itself_is_refused():
    with pytest.raises(wb.InputError, match="monitor_episodes: the env keeps this name"):
        puck_with({"monitor_episodes": (wb.Floats, wb.array("rows", 3))})()


def test_a_step_that_is_set_on_the_env_is_not_passed_by(tmp_path):
    with wb.make("puck") as env:
        calls, step = [], env.step
        env.step = lambda actions: calls.append(1) or step(actions)
        train(env, tmp_path, steps=1)
    assert len(calls) == 8


def test_a_policy_refuses_actions_and_info_that_do_not_fit(tmp_path):
    policy, env = train(toys.Listed(), tmp_path, steps=1), toys.Listed()
    obs, info = env.reset(seed=0)
    for bad, cause in (
        ({"active": [False]}, "active"),
        ({"action_mask": env.legal.T}, "action_mask"),
    ):
        with pytest.raises(wb.InputError, match=f"{cause}.* has the shape"):
            policy(obs, info | bad)
    for env.single_action_space in Box(-1, 1, (40,)), MultiDiscrete([50] * 40):
        with pytest.raises(wb.InputError, match="actions were Discrete"):
            policy.attach(env)


def test_a_policy_takes_any_array_that_offers_dlpack(tmp_path):
    class Lent:
        def __init__(self, array):
            self.shape = array.shape
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    policy, obs = train(toys.Quiz(), tmp_path), np.eye(3, dtype=np.float32)
    assert policy(Lent(obs), deterministic=True).tolist() == [0, 1, 2]
