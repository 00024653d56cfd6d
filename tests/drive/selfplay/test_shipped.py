import pytest

import worldbatch as wb
from worldbatch.drive.selfplay.env import SelfPlayEnv
from worldbatch.drive.selfplay.options import SelfPlayOptions
from worldbatch.evaluate import RandomPolicy, evaluate
from worldbatch.learn.config import merge_layers, read_config


@pytest.fixture(scope="module")
def policy():
    return wb.load_policy("selfplay", deterministic=True)


def assert_safe_and_brisk(policy, **maps):
    options = policy.env_options(**SelfPlayOptions.FOR_EVALUATION | {"episode_length": 1200} | maps)
    own = evaluate(SelfPlayEnv, options, policy.attach)
    idm = evaluate(SelfPlayEnv, options | {"dynamics": "idm"}, RandomPolicy)
    assert own.samples["km"].sum() > 100
    assert own.samples["infraction_rate"].sum() <= 2
    assert own.means["mean_speed"] > 0.9 * idm.means["mean_speed"]
    assert own.means["goals_per_km"] > 10


def test_it_is_small_and_comes_from_its_recipe_on_generated_towns_alone(policy):
    assert sum(file.stat().st_size for file in policy.path.iterdir()) < 1_000_000
    asked, saved = read_config(policy.path / "recipe.toml", SelfPlayOptions), policy.manifest
    assert merge_layers(saved.config, asked)[0] == merge_layers(saved.config)[0]
    del asked["env"]["num_envs"]  # which says how a batch is run, and is not stored
    assert asked["env"].items() <= saved.env.options.items()
    assert saved.progress.steps >= saved.config["steps"]
    assert (saved.env.options["scenes"], saved.env.unstored) == (None, {})


def test_it_drives_towns_that_it_has_not_seen(policy):
    assert_safe_and_brisk(policy, towns=3, seed=7)


@pytest.mark.slow
def test_it_drives_carlas_towns(policy, data):
    assert_safe_and_brisk(policy, scenes=sorted((data / "drive/opendrive").glob("Town*")))
