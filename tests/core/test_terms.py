"""Users' own rewards, terminations and observations."""

import os
import subprocess
import sys

import numpy as np
import pytest

import worldbatch as wb
from tests.tasks import make, play

FACTOR = 1.0


@wb.stage
def sideways(model, state, row):
    return state.position[row, 1]


@wb.stage
def scaled(value):
    return FACTOR * value


@wb.stage
def constant(model, state, row):
    return scaled(1.0)


@wb.stage
def is_right(model, state, row):
    return state.position[row, 0] > 0


@wb.stage
def numbered(model, state, row, out):
    out[1] = row


def test_they_run_inside_the_step():
    env = make(
        "puck",
        rewards={"distance": 0, "home": 0, "sideways": (sideways, 2.0)},
        terminations={"home": None, "right": is_right},
        observations={"number": (numbered, 2)},
    )
    obs, reward, terminated, *_ = play(env, 1)[0]
    np.testing.assert_array_equal(reward, 2 * obs[:, 1])
    np.testing.assert_array_equal(terminated, obs[:, 0] > 0)
    assert env.layout.split(obs)["number"].tolist() == [[0, row] for row in range(40)]


@wb.stage
def last_action(model, state, row, out):
    out[0] = state.action[row, 0]


def test_a_first_observation_sees_no_action_of_the_episode_before():
    env = make("puck", observations={"action": (last_action, 1)})
    env.reset()
    assert env.step(np.ones((40, 2)))[0][:, -1].all()
    assert not env.reset()[0][:, -1].any()


def test_a_changed_constant_of_a_callee_takes_effect_in_the_same_process(monkeypatch):
    for factor in 3.0, 4.0:
        monkeypatch.setitem(globals(), "FACTOR", factor)
        env = make("puck", rewards={"distance": 0, "home": 0, "own": (constant, 1)})
        assert (play(env, 1)[0][1] == factor).all()


@wb.stage
def reads_too_far(model, state, row):
    return state.position[row + 10**9, 0]


@wb.stage
def draws_too_far(model, state, row):
    return wb.random.peek(state, row + 10**10, 0)


@wb.stage
def raises(model, state, row):
    if row == 39:
        raise ValueError("not this row")
    return 0.0


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (reads_too_far, "IndexError"),
        (draws_too_far, "IndexError"),
        (raises, "ValueError: not this row"),
    ],
)
def test_an_error_in_a_stage_is_reported_and_the_env_resets(term, cause):
    env = make("puck", threads=2, rewards={"mine": (term, 1)})
    with pytest.raises(wb.InputError, match=f"reward 'mine' raised {cause}"):
        play(env, 1)
    with pytest.raises(wb.Error, match="reset"):
        env.step(env.action_space.sample())
    assert env.reset()[1]["active"].all()


def test_an_observation_stage_cannot_write_past_its_part():
    with pytest.raises(wb.InputError, match="observation 'mine' raised IndexError"):
        make("puck", observations={"mine": (numbered, 1)}).reset()


@wb.stage(bounds_check=False)
def reads_the_next_row(model, state, row):
    return state.position[0, 2]


def test_bounds_checks_can_be_declined():
    env = make("puck", rewards={"distance": 0, "home": 0, "mine": (reads_the_next_row, 1)})
    obs, reward, *_ = play(env, 1)[0]
    assert reward[1] == obs[1, 0]


@wb.stage
def misspelt(model, state, row):
    return state.positon[row, 0]


@wb.stage
def forgets_to_return(model, state, row):
    pass


@wb.stage
def writes(model, state, row):
    state.clock[0] = -5
    return 0.0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rewards": {"mine": (misspelt, 1)}}, r"'mine' does not compile: .*positon.*test_terms"),
        ({"rewards": {"mine": (writes, 1)}}, r"'mine' does not compile: .*modify readonly"),
        ({"terminations": {"mine": forgets_to_return}}, "must return a number"),
        ({"rewards": {"hom": 1}}, "did you mean 'home'"),
        ({"rewards": {"home": float("nan")}}, "finite number"),
        ({"rewards": {"mine": sideways}}, r"must be \(stage, weight\)"),
        ({"rewards": {"mine": (lambda model, state, row: 1, 1)}}, "@worldbatch.stage"),
        ({"terminations": {"mine": numbered}}, r"must take \(model, state, row\)"),
        ({"observations": {"mine": (numbered, 0)}}, "width"),
        ({"observations": {"puck": (numbered, 2)}}, "has a part of that name"),
    ],
)
def test_a_bad_term_is_named_in_one_line(options, cause):
    with pytest.raises(wb.InputError, match=cause) as caught:
        make("puck", **options)
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_the_cache_sees_edits_in_other_files_and_survives_damage(tmp_path):
    program = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import helpers, worldbatch as wb
from tests.tasks import make, play
@wb.stage
def typed_at_the_prompt(model, state, row):
    return helpers.value()
env = make("puck", rewards=dict(distance=0, home=0, own=(typed_at_the_prompt, 1)))
print(play(env, 1)[0][1][0])
"""
    variables = os.environ | {"WORLDBATCH_CACHE": str(tmp_path / "cache")}

    def run(value):
        helpers = f"import worldbatch\n@worldbatch.stage\ndef value():\n    return {value}\n"
        (tmp_path / "helpers.py").write_text(helpers)
        command = [sys.executable, "-B", "-c", program]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        return float(done.stdout), "compiling" in done.stderr

    assert [run(1), run(1), run(2), run(1)] == [(1, True), (1, False), (2, True), (1, False)]
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-99] + bytes(99))
    assert [run(2), run(2)] == [(2, True), (2, False)]


def test_scratch_space_cannot_be_read():
    term = wb.stage(lambda model, state, row: state.box_collided[row])
    with pytest.raises(wb.InputError, match=r"cannot read state\.box_collided: it is scratch"):
        make("drive", rewards={"own": (term, 1)})
