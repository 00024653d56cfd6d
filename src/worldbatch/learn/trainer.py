"""A whole run: its set-up, the training loop, and the state that resuming restores.

Each iteration is seeded by the run's seed, the rank and its own number, so a checkpoint holds no
random state of the learner.
"""

import contextlib
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from worldbatch.core import registry
from worldbatch.learn import checkpoint, cloning, compatibility, learners, memory
from worldbatch.learn.checkpoint import FAULTS, Checkpoint, Manifest, Progress
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.distributed import Distributed
from worldbatch.learn.native.learner import NativeLearner
from worldbatch.learn.network_spec import NetworkSpec, Weights
from worldbatch.learn.policy import Policy
from worldbatch.learn.ppo import PPO, Anchor, Learner
from worldbatch.learn.run_log import RunFolder
from worldbatch.learn.signature import EnvSignature, env_files
from worldbatch.learn.train_args import Callback, TrainArgs
from worldbatch.learn.vec_env import Env, TrainingEnv, autoreset_mode
from worldbatch.util import machine
from worldbatch.util.errors import InputError, TrainingError
from worldbatch.util.release import RELEASE

logger = logging.getLogger("worldbatch")

_SIGNALS = signal.SIGINT, signal.SIGTERM


def train(args: TrainArgs) -> Policy:
    """Do what `worldbatch.train` describes."""
    args = args.resolve_resume()
    start = args.open_checkpoint()
    config, options = args.resolve_config(start)
    learners.require_library(config)
    distributed = Distributed(config.device)
    resumed = start if args.resume else None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(RunFolder(args.out, quiet=args.quiet))
        distributed.on_rank0(lambda: folder.lock(resumed))
        env = args.env
        if isinstance(env, str):
            env = stack.enter_context(registry.task(env).env(**options))
        manifest = _describe_run(args, start, env, config, distributed)
        reason = learners.why_torch(
            manifest.env.layout,
            config,
            has_module=args.network is not None,
            has_extra_loss=args.extra_loss is not None,
        )
        memory.check(manifest.env, env, config, _free_memory(config), is_native=not reason)
        anchor = _find_anchor(resumed, env, manifest.env, config, distributed)
        trainer = _make_trainer(args, env, manifest, config, distributed, is_native=not reason)
        learner = trainer.learner
        stack.callback(learner.close)
        if anchor:
            trainer.set_anchor(anchor)
        if start:
            learner.load(start.weights(learner.state_dict(), manifest.network))
        elif distributed.num_ranks > 1:
            learner.load(distributed.on_rank0(learner.state_dict))
        if resumed:
            trainer.restore(resumed)
            if trainer.fraction_done == 1:
                logger.warning("the run has spent its budget; to go on, give more minutes or steps")

        heading = f"torch learner, for {reason}" if reason else "native learner"
        signals = stack.enter_context(_deferred_signals())
        distributed.on_rank0(lambda: folder.open(resumed, heading))
        path = _training_loop(trainer, manifest, folder, args.callback, signals)
    if signals:
        logger.warning("stopped, and saved %s; resume the run to go on", path)
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    manifest = checkpoint.with_file_paths(path, replace(manifest, progress=trainer.progress))
    return Policy(getattr(learner, "agent", None) or dict(learner.state_dict()), manifest, path)


class _Seeds(NamedTuple):
    """Each iteration has its own, so a checkpoint needs no random state."""

    env: int
    learner: int

    @classmethod
    def of(cls, config: TrainConfig, distributed: Distributed, iteration: int) -> Self:
        entropy = [config.seed, distributed.rank, iteration]
        return cls(*np.random.SeedSequence(entropy).generate_state(2).tolist())


class Trainer:
    """Runs PPO one iteration at a time, counts the progress, and saves and restores its state.

    Attributes:
        bad_rollouts: What was wrong with each of the latest rollouts, back to the last good one.
    """

    def __init__(
        self, env: TrainingEnv, learner: Learner, config: TrainConfig, distributed: Distributed
    ) -> None:
        self.env = env
        self.learner = learner
        self.config = config
        self.distributed = distributed
        self.ppo = PPO(learner, config, distributed)
        self.progress = Progress()
        self.bad_rollouts: list[str] = []
        self._anchor_weights: Weights = {}
        self._clock = time.perf_counter()

    @property
    def fraction_done(self) -> float:
        return self.config.fraction_done(self.progress.steps, self.progress.seconds)

    def set_anchor(self, anchor: Anchor) -> None:
        self._anchor_weights = anchor.weights
        self.learner.set_anchor(anchor)
        self._clock = time.perf_counter()

    def iterate(self) -> dict[str, float]:
        """Run one iteration, and return its log record. Every rank gets the same progress."""
        self.learner.seed(self._seeds().learner)
        metrics = self.ppo.iterate(self.fraction_done)
        before = self._clock
        self._clock = time.perf_counter()
        own = {
            "steps": float(self.learner.active.sum()),
            "seconds": (self._clock - before) / self.distributed.num_ranks,
            "world_steps": self.env.num_worlds * self.learner.steps,
        }
        totals = self.distributed.all_reduce_dict(self.env.pop_totals() | own)
        totals["skipped_updates"] = metrics.pop("skipped_updates")
        self._track_bad_rollouts(totals)
        self.progress = Progress(
            iteration=self.progress.iteration + 1,
            seconds=self.progress.seconds + totals["seconds"],
            **{n: getattr(self.progress, n) + int(totals[n]) for n in ("steps", *FAULTS)},
        )
        episodes = int(totals["episodes"])
        record = asdict(self.progress)
        record["samples_per_second"] = totals["steps"] / totals["seconds"]
        record["episodes"] = episodes
        if episodes:
            record |= {name: totals[name] / episodes for name in self.env.episode_keys}
        return {name: value for name, value in (record | metrics).items() if math.isfinite(value)}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Return all but the weights that resuming needs, from every rank."""
        state = {f"optimiser.{name}": each for name, each in self.learner.optimiser_state().items()}
        state |= {f"anchor.{name}": each for name, each in self._anchor_weights.items()}
        own = {"snapshot": self.env.save(), "memory": self.learner.recurrent_state()}
        for rank, arrays in enumerate(self.distributed.all_gather(own)):
            state |= {f"rank{rank}.{n}": each for n, each in arrays.items() if each is not None}
        return state

    def restore(self, saved: Checkpoint) -> None:
        """Load what `state_dict` gave. If the worlds cannot be restored, start new episodes."""
        state = saved.tensors(checkpoint.TRAINER)
        self.progress = saved.manifest.progress
        optimiser = _with_prefix("optimiser.", state)
        saved.check(optimiser, self.learner.optimiser_state())
        if optimiser["updates"] < 0 or (optimiser["variance"] < 0).any():
            raise InputError(f"{saved.path}: the optimiser's state is damaged")
        self.learner.load_optimiser_state(optimiser)
        own = _with_prefix(f"rank{self.distributed.rank}.", state)
        try:
            # Another release may give the same arrays of the state another meaning.
            if saved.manifest.release != RELEASE:
                raise InputError("another release of worldbatch wrote the checkpoint")
            if "snapshot" not in own:
                raise InputError("the checkpoint has no snapshot of this env")
            snapshot = own.pop("snapshot")
            saved.check(own, {"memory": self.learner.recurrent_state()})
            self.env.restore(snapshot)
            self.learner.load_recurrent_state(own["memory"])
        except InputError as error:
            logger.warning("the run goes on with new episodes: %s", error)
            self.env.reset(self._seeds().env)
        self._clock = time.perf_counter()

    def _seeds(self) -> _Seeds:
        return _Seeds.of(self.config, self.distributed, self.progress.iteration)

    def _track_bad_rollouts(self, totals: Mapping[str, float]) -> None:
        if 2 * totals["skipped_updates"] > self.config.epochs * self.config.num_minibatches:
            self.bad_rollouts.append("the loss or its gradient was not finite")
        elif 4 * totals["non_finite_worlds"] > totals["world_steps"]:
            self.bad_rollouts.append("the worlds' observations or rewards were not finite")
        elif not totals["steps"]:
            self.bad_rollouts.append("no row was active")
        else:
            self.bad_rollouts.clear()


def _training_loop(
    trainer: Trainer,
    manifest: Manifest,
    folder: RunFolder,
    callback: Callback | None,
    signals: list[int],
) -> Path:
    """Train until the budget is spent or someone asks to stop, and return the last checkpoint."""
    distributed = trainer.distributed
    config = trainer.config
    copied_files = dict(env_files(trainer.env.env).values())

    def save(*, is_last: bool = False) -> Path:
        files: dict[str, checkpoint.Tensors | bytes] = {
            checkpoint.POLICY: trainer.learner.state_dict(),
            checkpoint.TRAINER: trainer.state_dict(),
            **copied_files,
        }
        now = replace(manifest, progress=trainer.progress)
        return distributed.on_rank0(
            lambda: folder.save(now, files, config.kept_checkpoints, is_last=is_last)
        )

    path = save()
    saved_at = trainer.progress.seconds
    stopping = False
    while trainer.fraction_done < 1 and not stopping:
        record = trainer.iterate()
        if distributed.is_rank0:
            folder.log(record, trainer.fraction_done)
            stopping = callback is not None and _asks_to_stop(callback, record, signals)
        if len(trainer.bad_rollouts) >= config.patience:
            raise TrainingError(
                f"{trainer.bad_rollouts[-1]} in {config.patience} rollouts in a row; "
                f"the last good checkpoint is {path}"
            )
        stopping = distributed.all_reduce_dict({"stop": stopping or bool(signals)})["stop"] > 0
        is_due = trainer.progress.seconds - saved_at >= config.checkpoint_seconds
        if is_due and not trainer.bad_rollouts:
            path = save()
            saved_at = trainer.progress.seconds
    return save(is_last=True)


def _describe_run(
    args: TrainArgs,
    start: Checkpoint | None,
    env: Env,
    config: TrainConfig,
    distributed: Distributed,
) -> Manifest:
    """Return the run's manifest, once the checkpoint that it starts from fits."""
    manifest = Manifest(
        release=RELEASE,
        env=EnvSignature.of(env),
        config=config.as_dict(),
        network=None if args.network is None else type(args.network).__qualname__,
        batch={"num_envs": env.num_envs, "autoreset_mode": autoreset_mode(env).value},
        data=compatibility.data_digests(env, distributed),
        data_keys=compatibility.data_keys(env, distributed),
    )
    if start:
        if args.resume:
            compatibility.check_resumable(start.manifest, manifest)
        compatibility.check_compatible(start.manifest, config, manifest.env, acting_only=False)
    return manifest


def _find_anchor(
    resumed: Checkpoint | None,
    env: Env,
    signature: EnvSignature,
    config: TrainConfig,
    distributed: Distributed,
) -> Anchor | None:
    """Return the anchor of the run that is resumed, or else clone one, if the run needs any."""
    if not config.anchor_weight:
        return None
    if resumed is None:
        return distributed.on_rank0(lambda: cloning.clone(env, signature, config))
    own = cloning.anchor_config(signature.layout, config)
    weights = _with_prefix("anchor.", resumed.tensors(checkpoint.TRAINER))
    resumed.check(weights, NetworkSpec.of(signature.layout, signature.actions, own).state_shapes())
    return Anchor(own, weights)


def _make_trainer(
    args: TrainArgs,
    env: Env,
    manifest: Manifest,
    config: TrainConfig,
    distributed: Distributed,
    *,
    is_native: bool,
) -> Trainer:
    signature = manifest.env
    seed = _Seeds.of(config, distributed, iteration=0).env
    stepped = TrainingEnv.of(env, seed, may_stay_on_gpu=not is_native)
    learner: Learner
    if is_native:
        learner = NativeLearner(stepped, signature, config, learners.count_threads(config))
    else:
        learner = learners.torch_learner(
            stepped, signature, config, distributed.device, args.network, args.extra_loss
        )
    return Trainer(stepped, learner, config, distributed)


def _free_memory(config: TrainConfig) -> int:
    if config.device == "cpu":
        return machine.free_memory()
    from worldbatch.learn.pytorch.learner import free_gpu_memory

    return free_gpu_memory()


def _with_prefix(prefix: str, tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {n.removeprefix(prefix): each for n, each in tensors.items() if n.startswith(prefix)}


def _asks_to_stop(callback: Callback, record: dict[str, float], signals: list[int]) -> bool:
    try:
        return callback(record) is False
    except OSError:  # Ctrl-C also ends the reader of a pipe, to which a callback may print
        if signals:
            return True
        raise


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C, SIGTERM and SIGHUP, and let the iteration end. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received and "WORLD_SIZE" not in os.environ:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    # None stands for a handler from outside Python, which could not be put back.
    numbers = [n for n in _SIGNALS if in_main and signal.getsignal(n) is not None]
    if in_main and sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
