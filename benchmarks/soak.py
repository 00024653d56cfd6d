"""Long runs that must leak nothing and lose nothing. The exit status says whether they did."""

import contextlib
import ctypes
import itertools
import json
import platform
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
import psutil
import tyro

import worldbatch as wb
from benchmarks.figure import in_fresh_process
from worldbatch.evaluate import RandomPolicy
from worldbatch.learn import checkpoint
from worldbatch.learn.run_log import LOG
from worldbatch.rigid.legged.scene import BUNDLED
from worldbatch.rigid.task import terrain
from worldbatch.util.errors import require

CYCLES = 1000
KILLS = 20
STEPS = {
    **dict.fromkeys(("drive", "selfplay", "pack"), 100_000_000),
    **dict.fromkeys(("pack_continuous", "legged", "pose", "reach", "Ant-v5"), 10_000_000),
    **dict.fromkeys(("pick", "track"), 10_000_000),
}
GANTRY = Path(__file__).parents[1] / "tests" / "rigid" / "task" / "gantry.xml"
CLIP_FRAMES = 300
MUSCLE_STEPS = 100_000_000
MUSCLE_WORLDS = 4096
MOST_FOR_A_WORLD = 60e3  # bytes
STARTS = (-10, -10, 0.05), (10, 10, 0.1)  # metres from the keyframe
WARM_UP = 0.05  # the share of a run in which caches and the allocator may still grow
MOST_GROWTH = 16e6  # bytes
ITERATIONS = 60
BATCH = 2048
# Every iteration is saved, so that many kills land inside a save.
TRAINING = (
    f"--steps {ITERATIONS * BATCH} --batch-size {BATCH} --minibatch-size 512 --num-envs 128 "
    "--threads 1 --checkpoint-seconds 0.001 --resume auto --quiet"
)


class Held(NamedTuple):
    memory: int
    threads: int
    handles: int


def held() -> Held:
    if platform.libc_ver()[0] == "glibc":  # which may keep a closed env's buffers, and reuse them
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    if sys.platform == "win32":
        handles = process.num_handles()
    else:
        handles = process.num_fds()
    # Linux drops the libraries' idle pages during a long run, which would hide a leak.
    memory = process.memory_info()
    return Held(memory.rss - getattr(memory, "shared", 0), process.num_threads(), handles)


def stays_flat(work: Iterator[int], total: int, unit: str) -> tuple[bool, str]:
    """Take amounts of work up to the total, and compare the end with the end of the warm-up."""
    done = 0
    before = None
    while done < total:
        done += next(work)
        before = before or (held() if done >= WARM_UP * total else None)
    assert before is not None
    memory, threads, handles = np.subtract(held(), before)
    text = f"{done:,} {unit}: {memory / 1e6:+.1f} MB, {threads:+} threads, {handles:+} handles"
    return bool(memory < MOST_GROWTH and threads <= 0 and handles <= 0), text


@contextlib.contextmanager
def inputs(task: str) -> Iterator[dict[str, Any]]:
    """Yield the options of a task that brings no data of its own."""
    with tempfile.TemporaryDirectory() as folder:
        if task == "pick":
            yield {"model": GANTRY, "vision": True}
        elif task == "track":
            np.save(clip := Path(folder, "clip.npy"), _rocking())
            yield {"model": BUNDLED, "motion": clip}
        else:
            yield {}


def _rocking() -> np.ndarray:
    """Return a clip in which the bundled quadruped bends and stretches its joints."""
    home = mujoco.MjModel.from_xml_path(str(BUNDLED)).key_qpos[0]
    qpos = np.tile(home, (CLIP_FRAMES, 1))
    qpos[:, 7:] += 0.1 * np.sin(np.arange(CLIP_FRAMES) / 10)[:, None]
    return qpos


def cycles(task: str) -> tuple[bool, str]:
    def work(options: dict[str, Any]) -> Iterator[int]:
        while True:
            with wb.make(task, num_envs=256, threads=2, **options) as env:
                env.step(RandomPolicy(env)(*env.reset()))
            yield 1

    with inputs(task) as options:
        return stays_flat(work(options), CYCLES, "envs made and closed")


def steps(task: str) -> tuple[bool, str]:
    def work(env: wb.BatchEnv) -> Iterator[int]:
        policy = RandomPolicy(env)
        (obs, info) = env.reset()
        while True:
            active = int(np.count_nonzero(info["active"]))
            obs, reward, *_, info = env.step(policy(obs, info))
            if not np.isfinite(obs.sum() + reward.sum()):
                raise FloatingPointError(f"{task} returned a number that is not finite")
            yield active

    with inputs(task) as options, wb.make(task, num_envs=1024, **options) as env:
        is_flat, text = stays_flat(work(env), STEPS[task], "steps")
        return is_flat, f"{text}, {env.counts['non_finite_worlds']} worlds not finite"


def muscles() -> tuple[bool, str]:
    """MyoSim's legs stumble over a rough heightfield under random excitations."""
    spec = require("myo_sim", "dev").load_spec("myolegs", build_kwargs={"postures": True})
    for geom in spec.worldbody.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_CYLINDER:  # a pedestal
            spec.delete(geom)
    terrain.replace_floor(spec, spec.compile(), terrain.generate("rough", None, False, 0))
    rng = np.random.default_rng(0)
    counts: Counter[str] = Counter()

    def work(simulation: wb.rigid.Simulation) -> Iterator[int]:
        for control in itertools.count():
            restarts = (control + np.arange(MUSCLE_WORLDS)) % 100 == 0
            restarts |= control == 0
            for name in "diverged", "contacts_dropped", "unconverged":
                counts[name] += int(getattr(simulation, name)[restarts].sum())
            simulation.reset(restarts, keyframe=0)
            simulation.qpos[restarts, :3] += rng.uniform(*STARTS, (restarts.sum(), 3))
            simulation.ctrl = rng.random(simulation.ctrl.shape)
            simulation.step(10)
            yield 10 * MUSCLE_WORLDS

    before = held().memory
    with wb.rigid.Simulation(spec, MUSCLE_WORLDS) as simulation:
        is_flat, text = stays_flat(work(simulation), MUSCLE_STEPS, "steps")
        each = (held().memory - before) / MUSCLE_WORLDS
        planned = simulation.memory.total_bytes / MUSCLE_WORLDS
    faults = ", ".join(f"{count} {name}" for name, count in counts.items())
    text += f"; {each / 1e3:.0f} kB a world with the kernels, {planned / 1e3:.0f} planned; {faults}"
    return is_flat and each <= MOST_FOR_A_WORLD and not counts["diverged"], text


def kills(task: str) -> tuple[bool, str]:
    """A run that is killed again and again must end exactly as one that is left alone."""
    with tempfile.TemporaryDirectory() as folder, inputs(task) as options:
        calm = Path(folder, "calm")
        troubled = Path(folder, "troubled")
        start = time.monotonic()
        trainer = _train(task, options, calm)
        _await_iteration(trainer, calm, 1)
        starting = time.monotonic() - start
        trainer.wait()
        each = (time.monotonic() - start - starting) / ITERATIONS

        for iteration in sorted(random.sample(range(1, ITERATIONS - 10), KILLS)):
            trainer = _train(task, options, troubled)
            if random.random() < 0.25:
                time.sleep(random.uniform(0, starting))
            else:
                _await_iteration(trainer, troubled, max(iteration, len(_log(troubled)) + 1))
                time.sleep(random.uniform(0, each))
            if trainer.poll() is not None:
                return False, f"training ended by itself, with the status {trainer.returncode}"
            trainer.kill()
            trainer.wait()
        ended = _train(task, options, troubled).wait() == 0
        same = ended and _outcome(calm) == _outcome(troubled)
    return same, f"{KILLS} kills: the weights and the log are {'the same' if same else 'different'}"


def _train(task: str, options: dict[str, Any], run: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "worldbatch", "train", task, "--out", str(run)]
    for name, value in options.items():
        command += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return subprocess.Popen([*command, *TRAINING.split()], stdout=subprocess.DEVNULL)


def _log(run: Path) -> list[bytes]:
    return (run / LOG).read_bytes().splitlines() if (run / LOG).exists() else []


def _await_iteration(trainer: subprocess.Popen[bytes], run: Path, iteration: int) -> None:
    while trainer.poll() is None and len(_log(run)) < iteration:
        time.sleep(0.005)


def _outcome(run: Path) -> tuple[bytes, list[int]]:
    weights = (wb.load_policy(run).path / checkpoint.POLICY).read_bytes()
    return weights, [json.loads(line)["steps"] for line in _log(run)]


TRIALS: dict[str, Callable[[str], tuple[bool, str]]] = {
    trial.__name__: trial for trial in (cycles, steps, kills)
}


def main(
    tasks: tuple[str, ...] = tuple(STEPS), trials: tuple[str, ...] = (*TRIALS, "muscles")
) -> None:
    """Make and close envs, step one for long, kill training at random moments, and run muscles."""
    verdicts = []
    for trial in trials:
        for task in ("myolegs",) if trial == "muscles" else tasks:
            call = (muscles,) if trial == "muscles" else (TRIALS[trial], task)
            passed, text = in_fresh_process(*call)
            print(f"{'ok' if passed else 'FAILED':7}{task:16}{text}", flush=True)
            verdicts.append(passed)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    tyro.cli(main)
