"""A whole run: its set-up, the training loop, and the state that resuming restores."""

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

import numpy as np
import torch
from torch import Tensor

from worldbatch.core import registry
from worldbatch.learn import checkpoint, compatibility, memory
from worldbatch.learn.checkpoint import FAULTS, Checkpoint, Manifest, Progress
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.networks import Agent, RecurrentState, build_agent
from worldbatch.learn.parallel import Distributed, ShardPool
from worldbatch.learn.policy import Policy, checked_weights
from worldbatch.learn.ppo import PPO, ExtraLoss
from worldbatch.learn.rollout import Rollout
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
    distributed = Distributed(config.device)
    resumed = start if args.resume else None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(RunFolder(args.out, quiet=args.quiet))
        distributed.on_rank0(lambda: folder.lock(resumed))
        env = args.env
        if isinstance(env, str):
            env = stack.enter_context(registry.task(env).env(**options))
        pool = stack.enter_context(_shard_pool(args, config))
        agent, manifest = _prepare_agent(args, start, env, config, distributed)
        trainer = Trainer(env, agent, config, distributed, pool, args.extra_loss)
        if resumed:
            trainer.restore(resumed)
            if trainer.fraction_done == 1:
                logger.warning("the run has spent its budget; to go on, give more minutes or steps")

        signals = stack.enter_context(_deferred_signals())
        distributed.on_rank0(lambda: folder.open(resumed))
        path = _training_loop(trainer, manifest, folder, args.callback, signals)
    if signals:
        logger.warning("stopped, and saved %s; resume the run to go on", path)
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    manifest = checkpoint.with_file_paths(path, replace(manifest, progress=trainer.progress))
    agent.set_mixed_precision(False)
    return Policy(agent.eval(), manifest, path)


class Trainer:
    """Runs PPO one iteration at a time, counts the progress, and saves and restores its state.

    Attributes:
        bad_rollouts: What was wrong with each of the latest rollouts, back to the last good one.
    """

    def __init__(
        self,
        env: Env,
        agent: Agent,
        config: TrainConfig,
        distributed: Distributed,
        pool: ShardPool,
        extra_loss: ExtraLoss | None,
    ) -> None:
        self.agent = agent.to(distributed.device)
        self.config = config
        self.distributed = distributed
        agent.set_mixed_precision(_uses_bfloat16(config, distributed.device))
        seeds = np.random.SeedSequence([config.seed, distributed.rank])
        env_seed, action_seed = seeds.generate_state(2)
        self.generator = torch.Generator().manual_seed(int(action_seed))
        self.env = TrainingEnv(env, int(env_seed), distributed.device)
        self.rollout = Rollout(agent, self.env, pool, config.horizon(env.num_envs))
        self.ppo = PPO(self.rollout, config, distributed, self.generator, extra_loss)
        distributed.broadcast(self.ppo.optimiser.weights)
        self.progress = Progress()
        self.bad_rollouts: list[str] = []
        self._warm_up()
        self._clock = time.perf_counter()

    @property
    def fraction_done(self) -> float:
        return self.config.fraction_done(self.progress.steps, self.progress.seconds)

    def iterate(self) -> dict[str, float]:
        """Run one iteration, and return its log record. Every rank gets the same progress."""
        metrics = self.ppo.iterate(self.fraction_done)
        before = self._clock
        self._clock = time.perf_counter()
        own = {
            "steps": float(self.rollout.active.sum()),
            "seconds": (self._clock - before) / self.distributed.num_ranks,
            "world_steps": self.env.num_worlds * self.rollout.steps,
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

    def state_dict(self) -> dict[str, Tensor]:
        """Return all but the agent that resuming needs, from every rank."""
        state = {f"optimiser.{name}": each for name, each in self.ppo.optimiser.state.items()}
        for rank, tensors in enumerate(self.distributed.all_gather(self._rank_state())):
            state |= {f"rank{rank}.{name}": each for name, each in tensors.items()}
        return state

    def restore(self, saved: Checkpoint) -> None:
        """Load what `state_dict` gave. If the worlds cannot be restored, start new episodes."""
        state = saved.tensors(checkpoint.TRAINER)
        self.progress = saved.manifest.progress
        optimiser = _with_prefix("optimiser.", state)
        saved.check(optimiser, self.ppo.optimiser.state)
        for name, tensor in optimiser.items():
            self.ppo.optimiser.state[name].copy_(tensor)
        own = _with_prefix(f"rank{self.distributed.rank}.", state)
        fresh = self._rank_state()
        if own:
            try:
                self.generator.set_state(own["generator"])
            except (KeyError, TypeError, RuntimeError) as error:
                raise InputError(f"{saved.path}: the random state is damaged: {error}") from None
        try:
            # Another release may give the same arrays of the state another meaning.
            if saved.manifest.release != RELEASE:
                raise InputError("another release of worldbatch wrote the checkpoint")
            if "snapshot" not in own.keys() & fresh.keys():
                raise InputError("the checkpoint has no snapshot of this env")
            saved.check(own, fresh | {"snapshot": own["snapshot"].flatten().byte()})  # of any size
            self.env.restore({name: each.numpy() for name, each in own.items()})
            self.rollout.hidden.copy_(own["memory"])
        except InputError as error:
            logger.warning("the run goes on with new episodes: %s", error)
            # With the seed of its start, the run would meet its first episodes again.
            entropy = [self.config.seed, self.distributed.rank, self.progress.iteration]
            self.env.reset(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        self._clock = time.perf_counter()

    def _rank_state(self) -> dict[str, Tensor]:
        env = {name: torch.from_numpy(array) for name, array in self.env.save().items()}
        return env | {"generator": self.generator.get_state(), "memory": self.rollout.hidden.cpu()}

    def _warm_up(self) -> None:
        """Compile the kernels, and hear of a faulty network, before the budget's clock starts."""
        rollout = self.rollout
        for rows in 2, 1:  # one row is contiguous, which is another type to Numba
            state = RecurrentState.one_step(rollout.hidden[:rows], rollout.starts[0, :rows])
            distribution, values = self.agent(rollout.obs[0, :rows], None, state)
            if (loss := (values + distribution.entropy()).sum()).requires_grad:
                self.ppo.optimiser.gradient(loss)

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
            checkpoint.POLICY: trainer.agent.state_dict(),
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


def _prepare_agent(
    args: TrainArgs,
    start: Checkpoint | None,
    env: Env,
    config: TrainConfig,
    distributed: Distributed,
) -> tuple[Agent, Manifest]:
    signature = EnvSignature.of(env)
    memory.check(signature, env, config, _free_memory(config))
    agent = build_agent(signature, config, args.network).train()
    manifest = Manifest(
        release=RELEASE,
        env=signature,
        config=config.as_dict(),
        network=agent.module_name,
        batch={"num_envs": env.num_envs, "autoreset_mode": autoreset_mode(env).value},
        data=compatibility.data_digests(env, distributed),
        data_keys=compatibility.data_keys(env, distributed),
    )
    if start:
        if args.resume:
            compatibility.check_resumable(start.manifest, manifest)
        compatibility.check_compatible(agent, start.manifest.env, signature, acting_only=False)
        agent.load_state_dict(checked_weights(agent, start))
    return agent, manifest


def _shard_pool(args: TrainArgs, config: TrainConfig) -> ShardPool:
    threads = config.threads or machine.usable_cores()
    # A user's code may not be safe to run on several threads at once, and a GPU needs only one.
    if args.network is not None or args.extra_loss or config.device != "cpu":
        return ShardPool(threads, None)
    return ShardPool(threads, config.shard_size)


def _free_memory(config: TrainConfig) -> int:
    if config.device == "cpu":
        return machine.free_memory()
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + cached


def _uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"


def _with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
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
