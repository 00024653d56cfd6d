"""A whole run: from its settings to its last checkpoint."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from worldbatch.core import registry
from worldbatch.learn import checkpoint, fit, memory, resuming
from worldbatch.learn.checkpoint import Checkpoint, Manifest
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.crew import Crew
from worldbatch.learn.folder import RunFolder
from worldbatch.learn.interface import Interface, files_of
from worldbatch.learn.networks import Agent, build_agent
from worldbatch.learn.policy import Policy, weights_for
from worldbatch.learn.ranks import Ranks
from worldbatch.learn.request import Callback, Request
from worldbatch.learn.trainer import Trainer
from worldbatch.learn.worlds import Env, autoreset_mode
from worldbatch.util import machine
from worldbatch.util.errors import TrainingError
from worldbatch.util.release import RELEASE

logger = logging.getLogger("worldbatch")

_SIGNALS = signal.SIGINT, signal.SIGTERM


def train(request: Request) -> Policy:
    request = request.decided()
    start = request.starting_point()
    config, options = request.settle(start)
    ranks = Ranks(config.device)
    resumed = start if request.resume else None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(RunFolder(request.out, quiet=request.quiet))
        ranks.from_leader(lambda: folder.claim(resumed))
        env = request.env
        if isinstance(env, str):
            env = stack.enter_context(registry.task(env).env(**options))
        crew = stack.enter_context(_crew(request, config))
        agent, manifest = _prepare_agent(request, start, env, config, ranks)
        trainer = Trainer(env, agent, config, ranks, crew, request.extra_loss)
        if resumed:
            trainer.restore(resumed)
            if trainer.spent == 1:
                logger.warning("the run has spent its budget; to go on, give more minutes or steps")

        signals = stack.enter_context(_deferred_signals())
        ranks.from_leader(lambda: folder.open(resumed))
        path = _loop(trainer, manifest, folder, request.callback, signals)
    if signals:
        logger.warning("stopped, and saved %s; resume the run to go on", path)
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    manifest = checkpoint.held_in(path, replace(manifest, progress=trainer.progress))
    agent.mix_precision(False)
    return Policy(agent.eval(), manifest, path)


def _crew(request: Request, config: TrainConfig) -> Crew:
    threads = config.threads or machine.usable_cores()
    # A user's code may not be safe to run on several threads at once, and a GPU needs only one.
    whole = request.network is not None or request.extra_loss or config.device != "cpu"
    return Crew(threads, None if whole else config.shard_size)


def _prepare_agent(
    request: Request, start: Checkpoint | None, env: Env, config: TrainConfig, ranks: Ranks
) -> tuple[Agent, Manifest]:
    interface = Interface.of(env)
    memory.check(interface, env, config, _free_memory(config))
    agent = build_agent(interface, config, request.network).train()
    batch = {"num_envs": env.num_envs, "autoreset_mode": autoreset_mode(env).value}
    manifest = Manifest(
        release=RELEASE,
        env=interface,
        config=config.as_dict(),
        network=agent.module_name,
        batch=batch,
        data=resuming.data_of(env, ranks),
        data_keys=resuming.data_keys_of(env, ranks),
    )
    if start and request.resume:
        resuming.check_same_env(start.manifest, manifest)
    if start:
        fit.check(agent, start.manifest.env, interface, acting_only=False)
        agent.load_state_dict(weights_for(agent, start))
    return agent, manifest


def _free_memory(config: TrainConfig) -> int:
    if config.device == "cpu":
        return machine.free_memory()
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + cached


def _loop(
    trainer: Trainer,
    manifest: Manifest,
    folder: RunFolder,
    callback: Callback | None,
    signals: list[int],
) -> Path:
    """Train until the budget is spent or someone asks to stop, and return the last checkpoint."""
    ranks = trainer.ranks
    config = trainer.config
    held = dict(files_of(trainer.worlds.env).values())

    def save() -> tuple[Path, float]:
        files = {checkpoint.POLICY: trainer.agent.state_dict(), checkpoint.TRAINER: trainer.state()}
        now = replace(manifest, progress=trainer.progress)
        path = ranks.from_leader(
            lambda: folder.save(now, {**files, **held}, config.kept_checkpoints)
        )
        return path, trainer.progress.seconds

    (path, saved_at) = save()
    stopping = False
    while trainer.spent < 1 and not stopping:
        line = trainer.iterate()
        if ranks.leads:
            folder.record(line, trainer.spent)
            stopping = callback is not None and _asks_to_stop(callback, line, signals)
        if len(trainer.trouble) >= config.patience:
            raise TrainingError(
                f"{trainer.trouble[-1]} in {config.patience} rollouts in a row; "
                f"the last good checkpoint is {path}"
            )
        stopping = ranks.totals({"stop": stopping or bool(signals)})["stop"] > 0
        if trainer.progress.seconds - saved_at >= config.checkpoint_seconds and not trainer.trouble:
            path, saved_at = save()
    return save()[0]


def _asks_to_stop(callback: Callback, line: dict[str, float], signals: list[int]) -> bool:
    try:
        return callback(line) is False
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
