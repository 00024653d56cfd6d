"""Cameras beside MuJoCo's own ray caster, on a robot that stands on rough ground."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, Rounds, seconds, spell
from worldbatch.rigid import Simulation
from worldbatch.rigid.io.source import mujoco
from worldbatch.rigid.legged.camera import depth_camera
from worldbatch.rigid.rendering.options import CameraOptions

WORLDS = 64
ROUNDS = 5
SIDES = (32, 64)
_GROUPS = (0, 1, 2, 3, 4, 5)


def figures(inputs: Inputs) -> Iterator[Figure]:
    """Time the first robot's own depth camera, and one that looks at the robot from its side."""
    model = inputs.robots[0] if inputs.robots else None
    with wb.make("legged", model=model, terrain="rough", curriculum=False, num_envs=WORLDS) as env:
        env.reset(seed=0)
        (qpos,) = env.read("qpos")
        scene = env.unwrapped.scene  # type: ignore[attr-defined]
    own = depth_camera(scene)
    aside = {"body": own["body"], "pos": (0, -0.8, 0.3), "forward": (0, 1, -0.5)}
    for name, given in {"ahead": own, "of the robot": aside}.items():
        options = {key: given[key] for key in given.keys() & CameraOptions.hints()}
        cameras = {name: options | {"groups": _GROUPS}}
        with Simulation(scene.mj, WORLDS, threads=1, cameras=cameras) as simulation:
            simulation.qpos = qpos
            for side in SIDES:
                yield beside_multi_ray(simulation, name, side)


def beside_multi_ray(simulation: Simulation, name: str, side: int) -> Figure:
    render = functools.partial(simulation.camera, name, side, side)
    casts = [_multi_ray(simulation, world, name, side) for world in range(WORLDS)]
    theirs = np.array([cast() for cast in casts])
    if np.isclose(theirs, render().depth.reshape(theirs.shape), rtol=1e-3).mean() < 0.999:
        raise RuntimeError("the two did not render the same images")
    rounds = Rounds(
        {
            "ours": lambda: WORLDS / seconds(render),
            "theirs": lambda: WORLDS / seconds(lambda: [cast() for cast in casts]),
        },
        ROUNDS,
    )
    ratio = rounds.ratio("ours", "theirs")
    return Figure(
        f"a view {name}, {side} x {side}",
        f"{spell(rounds.median('ours'))} images/s",
        f"{ratio:.0f} times `mj_multiRay`, which makes {spell(rounds.median('theirs'))}",
    )


def _multi_ray(simulation: Simulation, world: int, name: str, side: int) -> Any:
    """Return what gives one world's depths from MuJoCo, with its poses and rays made beforehand."""
    mj = simulation.model
    options = CameraOptions.parse(simulation.settings.cameras[name])
    data = mujoco.MjData(mj)
    data.qpos = simulation.qpos[world]
    mujoco.mj_forward(mj, data)
    body = data.body(options.body)
    position, quat = np.split(options.offset(), [3])
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, quat)
    carrier = body.xmat.reshape(3, 3)
    slopes = np.tan(np.radians(options.fovy or 45) / 2) * np.linspace(-1, 1, 2 * side + 1)[1::2]
    local = np.stack(np.meshgrid(slopes, -slopes, -1.0), axis=-1).reshape(-1, 3)
    directions = (local @ (carrier @ axes.reshape(3, 3)).T).ravel()
    origin = body.xpos + carrier @ position
    geoms = np.zeros(side * side, np.int32)
    depths = np.zeros(side * side)

    def cast() -> Any:
        rest = geoms, depths, None, side * side, mujoco.mjMAXVAL
        mujoco.mj_multiRay(mj, data, origin, directions, None, True, -1, *rest)
        return np.where(geoms < 0, np.inf, depths)

    return cast
