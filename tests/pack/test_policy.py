"""The shipped policy, the planner's copy of its score, and training."""

import json
from dataclasses import replace

import numpy as np
import pytest

import worldbatch as wb
from worldbatch.cli import main
from worldbatch.evaluate import RandomPolicy, evaluate
from worldbatch.learn.compatibility import options_for
from worldbatch.pack import PackEnv, Packer
from worldbatch.pack.online.grid import PlannerPolicy
from worldbatch.pack.online.score import GENERAL_SCORE, Score, score_arrays, shipped_score

pytest.importorskip("torch")

PAPER = {"rs": (0.505, 0.621), "cut1": (0.734, 0.762), "cut2": (0.669, 0.702)}


@pytest.fixture(scope="module")
def shipped():
    return wb.load_policy("pack", deterministic=True)


def utilisation(policy_for, **options):
    return evaluate(PackEnv, options, policy_for).means["utilisation"]


def test_a_run_may_have_the_name_of_its_generator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rs").mkdir()
    small = {"num_envs": 8, "batch_size": 32, "minibatch_size": 32, "steps": 32}
    wb.train("pack", "rs", items="rs", quiet=True, **small)
    assert wb.load_policy("rs").make_env().options.items == "rs"


def test_fewer_sequences_are_still_the_ones_trained_on(shipped):
    trained = replace(shipped.manifest.env, options={"items": "mine.npy"})
    assert options_for(trained, {"max_sequences": 5}, needs_rewards=False)["items"] == "mine.npy"


@pytest.mark.parametrize("items", PAPER)
@pytest.mark.parametrize("rotation", [False, True])
def test_the_shipped_policy_beats_the_paper(shipped, items, rotation):
    assert utilisation(shipped.attach, items=items, rotation=rotation) > PAPER[items][rotation]


@pytest.mark.parametrize(
    "options",
    [
        {"bin": (12, 8, 14), "rotation": "all"},
        {"bins": 3, "preview": 2, "placement_slots": 64},
        {"bin": (30, 30, 30), "min_item": (6, 6, 6), "max_item": (15, 15, 15)},
    ],
)
def test_it_runs_on_other_bins_and_says_so(shipped, options, caplog):
    options = {**options, "num_envs": 32}
    assert utilisation(shipped.attach, **options) > 1.3 * utilisation(RandomPolicy, **options)
    assert f"{next(iter(options))} was" in caplog.text


def test_without_candidates_the_error_names_them(shipped):
    with pytest.raises(wb.InputError, match="placement"):
        shipped.make_env(placement_slots=0)


def test_the_planners_general_score_is_the_shipped_policy(shipped):
    env = wb.make("pack", items=np.random.default_rng(0).integers(2, 6, (40, 30, 3)), rotation=True)
    planner, (obs, info), agreed = PlannerPolicy(env, budget=0), env.reset(), []
    shipped.attach(env)
    for _ in range(14):
        actions = shipped(obs, info)
        agreed += (planner(obs, info) == actions)[info["active"] & ~info["episode_start"]].tolist()
        obs, *_, info = env.step(actions)
    assert np.mean(agreed) > 0.97  # rounding may break a tie between mirror images either way


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"choice_hidden": (13,), "activation": "tanh"},
        {"choice_hidden": (9, 50, 5), "activation": "elu"},
    ],
)
def test_a_packer_plays_a_users_policy_and_saves_it(network, tmp_path):
    small = {"num_envs": 8, "batch_size": 64, "minibatch_size": 32, "steps": 128}
    task = {"bin": (8, 9, 7), "items": "rs", "rotation": True, "stability": "centre"}
    wb.train("pack", tmp_path, quiet=True, **small, **task, **network)
    policy = wb.load_policy(tmp_path, deterministic=True)
    env = policy.make_env(num_envs=1)
    Packer(policy=tmp_path, budget=0, **task).save(tmp_path / "packer.json")
    packer, (obs, info) = Packer.restore(tmp_path / "packer.json"), env.reset()
    shipped = Packer(budget=0, **task)
    for _ in range(6):
        item = env.items()[0, 0]
        shipped.place(item)
        at = packer.place(item)
        action = (at.orientation * 8 + at.x) * 9 + at.y
        # Mirror images tie, so it is the features that must agree.
        slots = env.layout.split(obs)["placements"][0].T
        ours, its = (slots[slots[:, -1] == each][0, :-1] for each in (action, policy(obs, info)[0]))
        np.testing.assert_allclose(ours, its, atol=1e-6)
        obs, *_, info = env.step([action])
    assert packer.placements != shipped.placements


def test_a_packer_plays_a_policy_in_any_unit(shipped):
    boxes = np.random.default_rng(0).integers(1, 3, (12, 3)) * 2
    plans = []
    for unit in 1, 120:
        packer = Packer(bin=(10 * unit,) * 3, policy=shipped, min_support=0.6, budget=24)
        plans.append([(at.x / unit, at.y / unit) for at in map(packer.place, unit * boxes)])
    assert plans[0] == plans[1]


def test_a_packer_refuses_a_policy_that_looks_beyond_each_candidate(tmp_path):
    small = {"num_envs": 8, "batch_size": 64, "minibatch_size": 32, "steps": 1}
    policy = wb.train("pack", tmp_path, quiet=True, hidden=(8,), **small)
    with pytest.raises(wb.InputError, match=r"hidden=\(\)"):
        Packer(policy=policy)


def test_eval_reports_utilisation_and_items_with_their_errors(capsys):
    def run(flags):
        assert main(["eval", "pack", "--num-envs", "8", "--json", *flags.split()]) == 0
        return json.loads(capsys.readouterr().out)

    random = run("--no-rotation")
    for result in (
        run("--rotation --policy shipped"),
        run("--policy planner --budget 24 --rotation"),
    ):
        assert result["settings"]["rotation"] is True
        assert result["utilisation"] > 0.6 > random["utilisation"]
        assert result["items_packed"] > random["items_packed"]
        assert 0 < result["standard_errors"]["utilisation"] < 0.1
        assert result["counts"]["illegal_actions"] == 0
    assert run("--rotation all")["settings"]["rotation"] == "all"


@pytest.mark.slow
@pytest.mark.parametrize("rotation", [False, True])
def test_training_learns_with_and_without_rotation_and_its_checkpoint_loads(rotation, tmp_path):
    sizes = {"num_envs": 256, "batch_size": 4096, "minibatch_size": 512}
    wb.train("pack", tmp_path, rotation=rotation, steps=100_000, quiet=True, **sizes)
    policy = wb.load_policy(tmp_path, deterministic=True)
    assert policy.make_env().options.rotation == rotation
    assert utilisation(policy.attach, rotation=rotation) > 0.6


def test_the_planners_general_score_is_the_shipped_policys_head():
    np.testing.assert_equal(
        score_arrays(Score.of("pack")), score_arrays(shipped_score(GENERAL_SCORE))
    )
