import json

import numpy as np
import pytest

import worldbatch as wb
from tests.drive.selfplay.maps import SPEED_UP, street
from worldbatch.cli import evaluation
from worldbatch.drive.selfplay.env import SelfPlayEnv
from worldbatch.evaluate import evaluate

SMALL = ["selfplay", "--towns", "2", "--threads", "1"]
POLICIES = """
import numpy as np

def stand(obs, info):
    return np.tile((0, 7), (len(obs), 1))

def swerve(obs, info):
    return np.tile((8, 14), (len(obs), 1))
"""


@pytest.fixture
def policies(tmp_path):
    (tmp_path / "policies.py").write_text(POLICIES)
    return tmp_path / "policies.py"


def result_of(capsys, *flags):
    evaluation.run([*SMALL, *flags, "--json"])
    return json.loads(capsys.readouterr().out)


def test_the_distance_and_the_speed_are_those_until_the_end():
    options = {"scenes": street(), "cars": 1, "episode_length": 20, "threads": 1}
    report = evaluate(SelfPlayEnv, options, lambda env: lambda *_: np.array([SPEED_UP]))
    assert report.means["mean_speed"] == pytest.approx(3, rel=1e-3)
    assert report.means["km_per_infraction"] == pytest.approx(0.006, rel=1e-3)


def test_a_policy_that_stands_is_stuck_crawls_and_scores_nothing(capsys, policies):
    flags = "--policy", f"{policies}:stand", "--episode-length", "1000"
    result = result_of(capsys, *flags)
    assert (result["km_per_infraction"], result["infractions"], result["stuck_rate"]) == (0, 0, 1)
    assert result["crawls"]
    assert result["jams"]
    assert result["episodes"] == result["idm"]["episodes"] == 100
    assert result["idm"]["km_per_infraction"] == pytest.approx(result["idm"]["km"])
    assert result["idm"]["km"] == pytest.approx(result["idm"]["mean_speed"] * 100 * 100 / 1000)
    evaluation.run([*SMALL, *flags])
    printed = capsys.readouterr().out
    assert "had no infraction" in printed
    assert "crawls" in printed
    assert "stuck than under IDM" in printed


def test_each_infraction_stops_its_car_and_counts_once(capsys, policies):
    result = result_of(capsys, "--policy", f"{policies}:swerve", "--episode-length", "300")
    assert result["infractions"] == 100
    assert not result["jams"]
    assert result["km_per_infraction"] == pytest.approx(result["km"] / 100)
    assert result["km_per_infraction"] < 0.05


def test_infractions_cannot_be_ignored():
    with pytest.raises(wb.InputError, match="red_light is set to be ignored"):
        evaluation.run([*SMALL, "--on-red-light", "ignore"])


def test_a_trained_policy_is_scored_by_the_protocol_on_other_towns(capsys, tmp_path):
    wb.train(
        "selfplay", tmp_path, steps=512, batch_size=512, num_envs=64, towns=2, threads=1, quiet=True
    )
    flags = "--policy", str(tmp_path), "--episode-length", "10"
    result = result_of(capsys, *flags)
    expected = {"time_step": 0.1, "cars": 50, "safety_margin": 0, "on_infraction": "stop"}
    assert result["settings"].items() >= expected.items()
    assert result["settings"]["reward_ranges"]["collision"] == [-9, -9]
    assert not result["on_training_scenes"]
    assert result_of(capsys, *flags, "--seed", "0")["on_training_scenes"]
