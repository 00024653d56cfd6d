import pytest

import worldbatch as wb
from worldbatch.drive import DriveEnv, DriveOptions
from worldbatch.evaluate import evaluate
from worldbatch.learn.config import merge_layers, read_config


@pytest.fixture(scope="module")
def policy():
    return wb.load_policy("drive")


def rates(policy, **options):
    options = policy.env_options(**DriveOptions.FOR_EVALUATION, **options)
    means = evaluate(DriveEnv, options, policy.attach, repeats=3).means
    return means["goal_rate"], means["collision_rate"], means["off_road_rate"]


def test_the_shipped_policy_is_small_and_comes_from_its_recipe_on_towns_alone(policy):
    assert sum(file.stat().st_size for file in policy.path.iterdir()) < 1_000_000
    asked, saved = read_config(policy.path / "recipe.toml", DriveOptions), policy.manifest
    assert merge_layers(saved.config, asked) == (merge_layers(saved.config)[0], asked["env"])
    assert saved.progress.steps >= saved.config["steps"]
    assert (saved.env.options["scenes"], saved.env.unstored) == (None, {})


def test_the_shipped_policy_drives_towns_that_it_has_not_seen(policy):
    goal, collision, off_road = rates(policy, towns=6, seed=3)
    assert goal > 0.95
    assert collision + off_road < 0.05


def test_the_shipped_policy_drives_real_scenes(policy, data):
    goal, collision, off_road = rates(policy, scenes=data / "drive/train")
    assert goal > 0.97
    assert collision < 0.025
    assert off_road < 0.015


def test_the_shipped_policy_stops_at_red_lights_because_it_sees_them(policy):
    def blind(env):
        def act(obs, info):
            env.layout.split(obs)["signals"][:] = 0
            return policy(obs, info)

        policy.attach(env)
        return act

    options = policy.env_options(**DriveOptions.FOR_EVALUATION, towns=20, seed=9)
    seeing, unseeing = (evaluate(DriveEnv, options, each).means for each in (policy.attach, blind))
    assert seeing["red_light_rate"] < 0.005 < 0.015 < unseeing["red_light_rate"]
