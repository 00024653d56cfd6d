"""What the adapters cost."""

import importlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
import torch
from gymnasium.spaces import flatten

import worldbatch as wb
from benchmarks.figure import Figure, Inputs, Rounds, spell
from worldbatch.adapters.jax import JaxEnv, JaxPhysics
from worldbatch.adapters.rsl_rl import RslRlEnv
from worldbatch.adapters.sb3 import BatchVecEnv
from worldbatch.evaluate import RandomPolicy

ROUNDS = 5
STEPS = 91
OPTIONS: dict[str, Any] = {"num_envs": 1024, "threads": 1}
WORLDS = 256
TIME_STEPS = 20

Rate = Callable[[], float]


class Case:
    """Plays random legal actions, restarts included, and times the steps alone."""

    def __init__(self, env: wb.BatchEnv, step: Callable[[Any], Any], info: dict[str, Any]) -> None:
        self._policy = RandomPolicy(env)
        self._step = step
        self._info = info

    def steps_per_second(self) -> float:
        active = 0
        seconds = 0.0
        for _ in range(STEPS):
            actions = self._policy(None, self._info)
            active += int(np.count_nonzero(self._info["active"]))
            start = time.perf_counter()
            self._info = self._step(actions)
            seconds += time.perf_counter() - start
        return active / seconds


def native(task: str) -> Case:
    env = wb.make(task, **OPTIONS)
    return Case(env, lambda actions: env.step(actions)[-1], env.reset(seed=0)[1])


def through_sb3(task: str) -> Case:
    env = BatchVecEnv(task, **OPTIONS)

    def step(actions: Any) -> Any:
        env.step(actions)
        return env.info

    env.reset()
    return Case(env.batch, step, env.info)


def timed(play: Callable[[Any], object], prepare: Callable[[], Any], steps: int) -> Rate:
    """Return what measures `play(prepare())`, in steps a CPU second of all threads."""

    def rate() -> float:
        start = jax.block_until_ready(prepare())
        before = time.process_time()
        jax.block_until_ready(play(start))
        return steps / (time.process_time() - before)

    return rate


class Replay:
    """One run of random legal actions, which each interface then repeats from the same seed."""

    def __init__(self, task: str, autoreset_mode: str) -> None:
        self._env = env = wb.make(task, autoreset_mode=autoreset_mode, **OPTIONS)
        policy = RandomPolicy(env)
        obs, info = env.reset(seed=0)
        self._actions = []
        self._steps = 0
        for _ in range(STEPS):
            self._actions.append(policy(obs, info))
            self._steps += int(info["active"].sum())
            obs, *_, info = env.step(self._actions[-1])

    def native(self) -> Rate:
        def play(_: object) -> None:
            for actions in self._actions:
                self._env.step(actions)

        return timed(play, lambda: self._env.reset(seed=0), self._steps)

    def through_jax(self) -> Rate:
        env = JaxEnv(self._env)
        actions = jax.device_put(np.array(self._actions))

        @jax.jit
        def scan(state: jax.Array, actions: jax.Array) -> Any:
            def step(state: jax.Array, each: jax.Array) -> tuple[jax.Array, jax.Array]:
                state, _, reward, *_ = env.step(state, each)
                return state, reward

            return jax.lax.scan(step, state, actions)

        return timed(lambda state: scan(state, actions), lambda: env.reset(0)[0], self._steps)

    def through_rsl_rl(self) -> Rate:
        env = RslRlEnv(self._env)
        space = self._env.single_action_space  # whose flat form of a choice is one-hot
        given = [
            torch.as_tensor(np.array([flatten(space, row) for row in each], np.float32))
            for each in self._actions
        ]

        def play(_: object) -> None:
            for actions in given:
                env.step(actions)

        return timed(play, lambda: env.reset(0), self._steps)


def beside_native(name: str, adapted: Rate, plain: Rate) -> Figure:
    rounds = Rounds({"adapted": adapted, "native": plain}, ROUNDS)
    share = f"{rounds.ratio('adapted', 'native'):.0%} of the native env"
    return Figure(name, f"{spell(rounds.median('adapted'))} steps/s", share)


def tuned_for_mjx(path: Path) -> Any:
    """Return a robot as MJX is usually given one: feet on a plane, and one Newton iteration."""
    model = mujoco.MjModel.from_xml_path(str(path))
    is_foot = (model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE) & (model.geom_contype != 0)
    model.geom_contype[:] = is_foot
    model.geom_conaffinity[:] = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    model.geom_condim[:] = 3
    model.opt.cone = mujoco.mjtCone.mjCONE_PYRAMIDAL
    model.opt.impratio = 1
    model.opt.iterations = 1
    model.opt.ls_iterations = 5
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
    return model


def physics_rate(model: Any, data: Any, step: Callable[[Any], Any]) -> Rate:
    """Time a scan with a call for each time step, as it goes on from the first keyframe."""
    rng = np.random.default_rng(0)
    controls = model.key_ctrl[0] + rng.uniform(-0.1, 0.1, (WORLDS, TIME_STEPS, model.nu))

    @jax.jit
    @jax.vmap
    def rollout(data: Any, each: jax.Array) -> Any:
        return jax.lax.scan(lambda d, ctrl: (step(d.replace(ctrl=ctrl)), None), data, each)[0]

    data = data.replace(qpos=jax.numpy.asarray(model.key_qpos[0]))
    latest = jax.tree.map(lambda each: jax.numpy.stack([each] * WORLDS), data)

    def play(each: jax.Array) -> Any:
        nonlocal latest
        latest = rollout(latest, each)
        return latest

    return timed(play, lambda: jax.numpy.asarray(controls), WORLDS * TIME_STEPS)


def beside_mjx(robot: Path, folder: Path) -> Figure:
    sys.path.append(str(folder))
    mujoco.__path__.append(str(folder / "mujoco"))
    mjx = importlib.import_module("mujoco.mjx")
    model = tuned_for_mjx(robot)
    physics = JaxPhysics(wb.rigid.Simulation(model, WORLDS, threads=1))
    theirs = mjx.put_model(model)
    cases = {
        "ours": physics_rate(model, physics.make_data(), physics.step),
        "mjx": physics_rate(model, mjx.make_data(model), lambda data: mjx.step(theirs, data)),
    }
    rounds = Rounds(cases, ROUNDS)
    beside = (
        f"{rounds.ratio('ours', 'mjx'):.1f} times MJX, which makes {spell(rounds.median('mjx'))}"
    )
    name = f"{robot.parent.name}/{robot.name} through `JaxPhysics`"
    return Figure(name, f"{spell(rounds.median('ours'))} steps/s", beside)


def figures(inputs: Inputs) -> Iterator[Figure]:
    torch.set_num_threads(1)
    for task in "drive", "legged", "pack":
        cases = through_sb3(task).steps_per_second, native(task).steps_per_second
        yield beside_native(f"{task} through SB3", *cases)
        replay = Replay(task, "next_step")
        yield beside_native(f"{task} through `JaxEnv`", replay.through_jax(), replay.native())
        replay = Replay(task, "same_step")
        yield beside_native(f"{task} through `RslRlEnv`", replay.through_rsl_rl(), replay.native())
    if inputs.mjx and inputs.robots:
        yield beside_mjx(inputs.robots[0], inputs.mjx)
