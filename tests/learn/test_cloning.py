"""The anchor: how it is cloned, its pull on the policy, and who refuses it."""

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import worldbatch as wb
from tests.learn import toys
from tests.learn.toys import each_learner, read_log, train
from worldbatch.learn import cloning
from worldbatch.learn.pytorch.actor import TorchActor

DRIVE = {"towns": 2, "num_envs": 64, "steps": 3000}


@pytest.fixture(autouse=True)
def brief_cloning(monkeypatch):
    monkeypatch.setattr(cloning, "_ROLLOUTS", 1)


def anchor_weights(policy):
    state = load_file(policy.path / "trainer.safetensors")
    return {n.removeprefix("anchor."): each for n, each in state.items() if n.startswith("anchor.")}


def anchor_of(policy):
    signature = policy.manifest.env
    config = cloning.anchor_config(signature.layout, policy.config)
    return TorchActor.of(anchor_weights(policy), signature, config).agent


@pytest.fixture(scope="module")
def pairs():
    (found,) = wb.drive.demonstrations(towns=2)
    return torch.tensor(found.obs), torch.tensor(found.action)


def test_the_anchor_predicts_the_expert_better_than_any_guess_that_ignores_the_observation(
    pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(cloning, "_ROLLOUTS", 12)
    obs, actions = pairs
    anchor = anchor_of(train("drive", tmp_path, **DRIVE | {"steps": 1}, anchor_weight=1))
    shares = torch.cat([head.unique(return_counts=True)[1] for head in actions.T]) / len(actions)
    assert anchor.act(obs, None, None).log_prob(actions).mean() > shares @ shares.log()


@each_learner
def test_an_anchored_policy_lies_nearer_to_the_anchor(learner, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(cloning, "_ROLLOUTS", 3)
    settings = DRIVE | {"steps": 10_000, "learner": learner}
    free = train("drive", tmp_path / "free", **settings)
    anchored = train("drive", tmp_path / "anchored", **settings, anchor_weight=1)
    anchor = anchor_of(anchored).act(pairs[0], None, None)
    far, near = (anchor.kl(each.agent.act(pairs[0], None, None)) for each in (free, anchored))
    assert near.mean() < far.mean() / 3
    log = read_log(tmp_path / "anchored")
    assert 0 < log[-1]["anchor_kl"] < log[0]["anchor_kl"] / 2


@each_learner
def test_a_resumed_run_keeps_its_anchor(learner, tmp_path, monkeypatch):
    settings = DRIVE | {"anchor_weight": 1, "learner": learner}
    whole = train("drive", tmp_path / "whole", **settings)
    train("drive", tmp_path / "halves", **settings, callback=lambda line: line["iteration"] < 2)
    monkeypatch.delattr(cloning, "clone")
    resumed = wb.train("drive", tmp_path / "halves", resume=True, quiet=True)
    np.testing.assert_equal(anchor_weights(resumed), anchor_weights(whole))
    torch.testing.assert_close(resumed.agent.state_dict(), whole.agent.state_dict(), rtol=0, atol=0)


def test_both_learners_get_the_same_anchor(tmp_path):
    native, with_torch = (
        anchor_weights(train("drive", tmp_path / name, **DRIVE, anchor_weight=1, learner=name))
        for name in ("native", "torch")
    )
    assert native
    np.testing.assert_equal(native, with_torch)


@pytest.mark.slow
def test_a_recurrent_policy_with_a_raster_has_an_anchor_too(tmp_path):
    train("drive", tmp_path, **DRIVE, anchor_weight=1, recurrent=8, raster_size=8)
    log = read_log(tmp_path)
    assert log[-1]["anchor_kl"] < log[0]["anchor_kl"]


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("pack", {}, "PackEnv has no logs"),
        pytest.param("legged", {}, "LeggedEnv has no logs", marks=pytest.mark.slow),
        pytest.param("selfplay", {"towns": 1}, "selfplay has no logs", marks=pytest.mark.slow),
        ("drive", {"towns": 1, "action_type": "continuous"}, "an anchor needs discrete actions"),
    ],
)
def test_a_task_that_cannot_have_an_anchor_says_why(task, options, cause, tmp_path):
    with pytest.raises(wb.InputError, match=f"anchor_weight=0.1: {cause}"):
        train(task, tmp_path / "run", num_envs=16, anchor_weight=0.1, **options)
    assert not (tmp_path / "run").exists()


def test_a_foreign_or_wrapped_env_is_refused(tmp_path):
    with wb.make("drive", towns=1) as drive:
        for env in toys.Quiz(), gymnasium.vector.VectorWrapper(drive):
            with pytest.raises(wb.InputError, match="in a worldbatch env without wrappers"):
                train(env, tmp_path, anchor_weight=0.1)


def test_an_expert_that_never_knows_is_refused(tmp_path):
    class Unlogged(wb.drive.DriveEnv):
        def expert_actions(self):
            actions, valid = super().expert_actions()
            return actions, valid & False

    with Unlogged(towns=1) as env, pytest.raises(wb.InputError, match="no row has a log"):
        train(env, tmp_path, anchor_weight=0.1)


def test_the_memory_plan_counts_the_cloning():
    free, anchored = (wb.plan("drive", train=True, towns=1, anchor_weight=each) for each in (0, 1))
    assert anchored.total_bytes > free.total_bytes + 4 * 32 * cloning.ROWS * 377
