"""A run's moving parts, and how they are saved and restored."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from worldbatch.learn import checkpoint
from worldbatch.learn.checkpoint import FAULTS, Checkpoint, Progress
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.crew import Crew
from worldbatch.learn.networks import Agent, Memory
from worldbatch.learn.ppo import PPO, ExtraLoss
from worldbatch.learn.ranks import Ranks
from worldbatch.learn.rollout import Rollout
from worldbatch.learn.worlds import Env, Worlds
from worldbatch.util.errors import InputError
from worldbatch.util.release import RELEASE

logger = logging.getLogger("worldbatch")


class Trainer:
    """Runs PPO one iteration at a time, and keeps count.

    Attributes:
        trouble: What spoilt each of the latest rollouts, back to the last one that was sound.
    """

    def __init__(
        self,
        env: Env,
        agent: Agent,
        config: TrainConfig,
        ranks: Ranks,
        crew: Crew,
        extra_loss: ExtraLoss | None,
    ) -> None:
        self.agent = agent.to(ranks.device)
        self.config = config
        self.ranks = ranks
        agent.mix_precision(_is_mixed(config, ranks.device))
        seeds = np.random.SeedSequence([config.seed, ranks.rank])
        world_seed, action_seed = seeds.generate_state(2)
        self.generator = torch.Generator().manual_seed(int(action_seed))
        self.worlds = Worlds(env, int(world_seed), ranks.device)
        self.rollout = Rollout(agent, self.worlds, crew, config.horizon(env.num_envs))
        self.ppo = PPO(self.rollout, config, ranks, self.generator, extra_loss)
        ranks.share(self.ppo.optimiser.weights)
        self.progress = Progress()
        self.trouble: list[str] = []
        self._warm_up()
        self._clock = time.perf_counter()

    @property
    def spent(self) -> float:
        return self.config.spent(self.progress.steps, self.progress.seconds)

    def iterate(self) -> dict[str, float]:
        """Run one iteration, and return its line of the log. Every rank gets the same progress."""
        figures = self.ppo.iterate(self.spent)
        before = self._clock
        self._clock = time.perf_counter()
        own = {
            "steps": float(self.rollout.active.sum()),
            "seconds": (self._clock - before) / self.ranks.count,
            "world_steps": self.worlds.count * len(self.rollout.obs),
        }
        totals = self.ranks.totals(self.worlds.take_totals() | own)
        totals["skipped_updates"] = figures.pop("skipped_updates")
        self._note_trouble(totals)
        self.progress = Progress(
            iteration=self.progress.iteration + 1,
            seconds=self.progress.seconds + totals["seconds"],
            **{n: getattr(self.progress, n) + int(totals[n]) for n in ("steps", *FAULTS)},
        )
        episodes = int(totals["episodes"])
        means = {name: totals[name] / episodes for name in self.worlds.episodes.names if episodes}
        rate = {"samples_per_second": totals["steps"] / totals["seconds"], "episodes": episodes}
        line = asdict(self.progress) | rate | means | figures
        return {name: value for name, value in line.items() if math.isfinite(value)}

    def state(self) -> dict[str, Tensor]:
        """Return all but the agent that resuming needs, from every rank."""
        state = {f"optimiser.{name}": each for name, each in self.ppo.optimiser.state.items()}
        for rank, tensors in enumerate(self.ranks.gather(self._own_state())):
            state |= {f"rank{rank}.{name}": each for name, each in tensors.items()}
        return state

    def restore(self, saved: Checkpoint) -> None:
        state = saved.tensors(checkpoint.TRAINER)
        self.progress = saved.manifest.progress
        optimiser = _under("optimiser.", state)
        saved.check(optimiser, self.ppo.optimiser.state)
        for name, tensor in optimiser.items():
            self.ppo.optimiser.state[name].copy_(tensor)
        own = _under(f"rank{self.ranks.rank}.", state)
        fresh = self._own_state()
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
            self.worlds.restore({name: each.numpy() for name, each in own.items()})
            self.rollout.state.copy_(own["memory"])
        except InputError as error:
            logger.warning("the run goes on with new episodes: %s", error)
            # With the seed of its start, the run would meet its first episodes again.
            entropy = [self.config.seed, self.ranks.rank, self.progress.iteration]
            self.worlds.reset(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        self._clock = time.perf_counter()

    def _own_state(self) -> dict[str, Tensor]:
        worlds = {name: torch.from_numpy(array) for name, array in self.worlds.save().items()}
        return worlds | {
            "generator": self.generator.get_state(),
            "memory": self.rollout.state.cpu(),
        }

    def _warm_up(self) -> None:
        """Compile the kernels, and hear of a faulty network, before the budget's clock starts."""
        rollout = self.rollout
        for rows in 2, 1:  # one row is contiguous, which is another type to Numba
            memory = Memory.one_step(rollout.state[:rows], rollout.starts[0, :rows])
            distribution, values = self.agent(rollout.obs[0, :rows], None, memory)
            if (loss := (values + distribution.entropy()).sum()).requires_grad:
                self.ppo.optimiser.gradient(loss)

    def _note_trouble(self, totals: Mapping[str, float]) -> None:
        if 2 * totals["skipped_updates"] > self.config.epochs * self.config.minibatches:
            self.trouble.append("the loss or its gradient was not finite")
        elif 4 * totals["non_finite_worlds"] > totals["world_steps"]:
            self.trouble.append("the worlds' observations or rewards were not finite")
        elif not totals["steps"]:
            self.trouble.append("no row was active")
        else:
            self.trouble.clear()


def _is_mixed(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return config.precision == "bfloat16"


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(prefix): each for n, each in tensors.items() if n.startswith(prefix)}
