"""The tasks that the contract and the CUDA tests hold to. A family adds a line to each table."""

from pathlib import Path

import numpy as np

import examples.new_family  # noqa: F401  (registers "puck")
import worldbatch as wb
from tests.drive.scenes import clutter, crossing
from tests.drive.selfplay.maps import ring
from worldbatch.core import registry
from worldbatch.drive.stages.rewards import built_in
from worldbatch.evaluate import RandomPolicy

HEIGHTS = np.random.default_rng(0).uniform(0, 0.05, (40, 40))
PUP = Path(wb.__file__).parent / "rigid/legged/pup.xml"
STANDING = np.tile([0, 0, 0.3, 1, 0, 0, 0, *[0, 0.8, -1.6] * 4], (220, 1))  # a clip of it
RANDOMISED = {
    "noise": 1.0,
    "delay": 0.01,
    "friction": (0.5, 1),
    "mass_spread": 0.1,
    "gain_spread": 0.1,
}

# Options for a small batch with everything random switched on.
SMALL = {
    "drive": {"towns": 3, "lane_dropout": 0.2, "mirroring": 0.5, "jitter": 0.3, "latest_start": 9},
    "selfplay": {
        "towns": 2,
        "cars": 6,
        "destinations": 8,
        "blind_share": 0.2,
        "erratic_share": 0.3,
        "pedestrians": 2,
    },
    "legged": {"terrain": HEIGHTS, "terrain_cell": 0.5},
    "pack": {"items": "mixed", "rotation": True, "preview": 2, "placement_slots": 6},
    "pack_continuous": {"rotation": True, "densities": True, "placement_slots": 6},
    "puck": {},
}
# Tasks on `rigid.Task`, for which `legged` stands in the adapters' tests.
SUITE = {
    "Ant-v5": RANDOMISED | {"push": 1.0, "terrain": HEIGHTS, "terrain_cell": 0.5},
    "pick": RANDOMISED | {"model": Path(__file__).parent / "rigid/task/gantry.xml"},
    "pose": RANDOMISED,
    "reach": RANDOMISED,
    "track": RANDOMISED | {"model": PUP, "motion": STANDING, "random_start": False},
}

# Gymnasium's other tasks, which only the slow tests hold to the contract.
OTHER_GYMNASIUM = {
    name: RANDOMISED for name in registry.names() if name.endswith("-v5") and name not in SUITE
}

# Settings that bring state of their own. They get names, so that the contract holds them too.
SMALL_CAMERAS = {
    "depth": {"width": 5, "height": 3},
    "cloud": {"body": "trunk", "width": 2, "height": 2, "point_cloud": True, "channels": ["rgb"]},
}
VARIANTS = {
    "pack_stack": SMALL["pack"] | {"stability": "stack", "densities": True},
    "legged_cameras": SMALL["legged"] | {"depth_camera": True, "cameras": SMALL_CAMERAS},
}
wb.register("legged_cameras", "worldbatch.rigid.legged.env:LeggedEnv")
wb.register("pack_stack", "worldbatch.pack.env:PackEnv")

EVERY = SMALL | VARIANTS | SUITE | OTHER_GYMNASIUM

# Options that between them reach every stage of the task.
CODE_PATHS = {
    "drive": [
        {"scenes": clutter(1, cars=12, span=25, roads=20), "autoreset_mode": "same_step"},
        {"towns": 1, "encoding": "plain", "dynamics": "log"},
        {"towns": 1, "lidar_rays": 20, "raster_size": 16, "occlusion": True},
        {"towns": 1, "traffic": "idm", "policy_share": 0.5, "added_traffic": 3, "init_steps": 88},
        {"scenes": crossing(6), "dynamics": "delta", "on_infraction": "stop"},
        {"towns": 1, "dynamics": "jerk", "signal_slots": 2, "on_goal": "renew"},
        {"towns": 1, "dynamics": "state", "mirroring": 0, "reward_ranges": {"goal": (0, 1)}},
        {"towns": 1, "dynamics": "invertible", "rewards": dict.fromkeys(built_in(False), 0.1)},
        {"towns": 1, "preset": "gpudrive", "lane_dropout": 0},
        {"towns": 1, "preset": "pufferdrive", "lane_dropout": 0},
    ],
    "selfplay": [
        {"scenes": ring(), "cars": 5, "destinations": 4, "autoreset_mode": "same_step"},
        {"towns": 1, "dynamics": "idm", "added_traffic": 3, "on_infraction": "stop"},
    ],
    "legged": [{"timestep": 0.01, "autoreset_mode": "same_step"}],
    "pack": [
        {"items": "mixed", "bin": (7, 6, 8), "rotation": True, "autoreset_mode": "same_step"},
        {"bin": (6, 6, 8), "stability": "stack", "densities": True, "preview": 2, "bins": 2},
    ],
    "pack_continuous": [{"rotation": True, "item_step": (0, 0, 0.25), "placement_slots": 8}],
    "puck": [{}],
    "legged_cameras": [{"timestep": 0.01}],
    **{task: [options] for task, options in SUITE.items()},
}


def make(task, **options):
    return wb.make(task, **{"num_envs": 40, **EVERY[task], **options})


def play(env, steps, start=None, seed=0):
    """Reset, unless given an observation and info to start from, and return each step's results."""
    policy = RandomPolicy(env, seed)
    if getattr(env.unwrapped.options, "dynamics", None) == "state":  # random ones lie far away
        policy = lambda *_: env.expert_actions()[0]  # noqa: E731
    obs, info = start or env.reset(seed=seed)
    results = []
    for _ in range(steps):
        results.append(env.step(policy(obs, info)))
        obs, *_, info = results[-1]
    return results


def flat(info):
    inner = {f"final_info.{key}": each for key, each in info.get("final_info", {}).items()}
    return {key: each for key, each in info.items() if key != "final_info"} | inner


def on_host(results):
    return [
        (*map(np.asarray, arrays), {key: np.asarray(each) for key, each in flat(info).items()})
        for *arrays, info in results
    ]


def assert_close(results, others, tolerance=1e-3):
    assert len(results) == len(others) > 0
    for (*ours, info), (*theirs, other) in zip(on_host(results), on_host(others), strict=True):
        assert info.keys() == other.keys()
        for a, b in zip([*ours, *info.values()], [*theirs, *other.values()], strict=True):
            np.testing.assert_allclose(a, b, atol=tolerance, strict=True)


def assert_same(results, others):
    assert len(results) == len(others) > 0
    for (*arrays, info), (*other_arrays, other_info) in zip(
        on_host(results), on_host(others), strict=True
    ):
        assert info.keys() == other_info.keys()
        for a, b in zip(
            [*arrays, *info.values()], [*other_arrays, *other_info.values()], strict=True
        ):
            np.testing.assert_array_equal(a, b)
