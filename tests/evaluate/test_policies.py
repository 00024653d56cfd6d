import numpy as np
import pytest

import worldbatch as wb
from tests.drive.scenes import COAST, convoy
from worldbatch.drive import DriveEnv
from worldbatch.evaluate import MixedPolicy, evaluate, share_rows

OBS = np.zeros((4, 3))


def always(action):
    return lambda obs, info: np.tile(action, (len(obs), 1))


class Counting:
    """A recurrent policy, whose action is the number of steps that it has driven in a row."""

    def __init__(self):
        self.steps = 0

    def __call__(self, obs, info):
        self.steps = self.steps * ~info["episode_start"] + info["active"]
        return self.steps


def test_each_row_gets_the_action_of_its_own_policy():
    mixed = MixedPolicy([always((1, 2)), always((9, 9)), always((0.5, 4))], [2, 0, 0, 2])
    assert mixed(OBS).tolist() == [[0.5, 4], [1, 2], [1, 2], [0.5, 4]]


def test_a_recurrent_policy_advances_only_in_its_own_active_rows():
    first, second = Counting(), Counting()
    mixed = MixedPolicy([first, second], [0, 1, 0, 1])
    for active, start in ("1111", "1111"), ("1110", "0000"), ("1111", "1000"):
        info = {"active": np.array([*active]) == "1", "episode_start": np.array([*start]) == "1"}
        actions = mixed(OBS, info)
    assert (first.steps.tolist(), second.steps.tolist()) == ([1, 0, 3, 0], [0, 3, 0, 2])
    assert actions.tolist() == [1, 3, 3, 2]
    assert info["active"].all()


def test_a_trained_policy_mixed_with_itself_acts_as_it_does_alone():
    alone, *halves = (wb.load_policy("drive", deterministic=True) for _ in range(3))
    with alone.make_env(scenes=convoy(4)) as env:
        mixed = MixedPolicy([half.attach(env) for half in halves], [0, 1, 1, 0])
        obs, info = env.reset()
        for _ in range(5):
            actions = mixed(obs, info)
            assert actions.tolist() == alone(obs, info).tolist()
            obs, *_, info = env.step(actions)


@pytest.mark.parametrize(
    ("policies", "assignment", "message"),
    [
        ([always(1)], [0, 0, 1, 0], r"assignment\[2\] is 1, but there are 1 policies"),
        ([always(1)], [0, -1, 0, 0], r"assignment\[1\] is -1"),
        ([always(1)], [0.5] * 4, "expected a whole number a row"),
        ([always(1)], [0, 0], "assignment has 2 rows, and the batch has 4"),
        (["shipped"], [0] * 4, r"policies\[0\] is 'shipped'"),
        ([always((1, 2)), always(1)], [0, 1, 0, 1], r"policies\[1\] gave .* must fit the same env"),
    ],
)
def test_a_bad_mix_is_refused_with_its_cause(policies, assignment, message):
    with pytest.raises(wb.InputError, match=message):
        MixedPolicy(policies, assignment)(OBS)


def test_every_world_gets_its_share_and_the_seed_picks_the_rows():
    picks = set()
    for seed in range(4):
        with DriveEnv(scenes=[convoy(8), convoy(4), convoy(12)], seed=seed) as env:
            assignment = share_rows(env, 0.25)
            assert np.bincount(env.row_worlds, assignment).tolist() == [2, 1, 3]
            assert assignment.tolist() == share_rows(env, 0.25).tolist()
            assert (share_rows(env, 0).sum(), share_rows(env, 1).sum()) == (0, 24)
            picks.add(tuple(assignment))
    assert len(picks) == 4


def test_a_report_splits_by_policy_through_batches_and_repeats():
    def mixed_for(env):
        return MixedPolicy([always(COAST), always((0, 6))], np.arange(env.num_envs) == 1)

    report = evaluate(DriveEnv, {"scenes": [convoy(3), convoy(4)], "num_envs": 4}, mixed_for, 2)
    coasting, braking = report.by_policy().values()
    assert (coasting.episodes, coasting.means["goal_rate"]) == (10, 1)
    assert (braking.episodes, braking.means["goal_rate"]) == (4, 0)
