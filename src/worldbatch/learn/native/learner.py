"""The native learner and actor: they hold the tables, and launch the kernels.

The learner has a thread pool of its own, whose threads call the env's kernels, so that it also
serves envs without a pool.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from worldbatch.jit.atomics import Words
from worldbatch.jit.stage import per_world
from worldbatch.jit.tables import Bools, Floats, Values
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.native import loss, optimiser, rollout
from worldbatch.learn.native.plan import Plan
from worldbatch.learn.native.rollout import Cycles, Failure
from worldbatch.learn.native.tables import SHARD_SUMS, Buffers, Model, State
from worldbatch.learn.network_spec import LOG_STD, MIN_VARIANCE, NetworkSpec, Weights
from worldbatch.learn.ppo import BETA1, BETA2, Anchor, Targets
from worldbatch.learn.signature import EnvSignature
from worldbatch.learn.vec_env import MonitoredEnv, StepOutputs, TrainingEnv
from worldbatch.runtime.cpu import ChunkProgram, raise_failure
from worldbatch.runtime.instance import Instance
from worldbatch.runtime.thread_pool import KernelError

_PROGRAMS = {
    "pack": [per_world(optimiser.pack_weights)],
    "collect": [per_world(rollout.collect)],
    "losses": [per_world(loss.sum_losses)],
    "step": [per_world(optimiser.apply_gradient)],
    "moments": [per_world(loss.sum_moments)],
    "anchor": [per_world(loss.run_anchor)],
}
_SHARED_WITH_ANCHOR = "obs", "masks", "anchor_probs", "anchor_entropy"  # of a learner's `Buffers`
_GROUPS_PER_THREAD = 4  # enough to even out unequal worlds
_MOST_ROWS_IN_GROUP = 144  # so that their observations stay in the cache


class _Network:
    """A plan's tables, with the arrays that an env lends, and the threads that work on them."""

    def __init__(
        self,
        plan: Plan,
        values: Values,
        outputs: StepOutputs,
        action: Floats,
        first_row: NDArray[np.integer[Any]],
        program: ChunkProgram | None = None,
        shared: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        """World `w` owns rows `first_row[w]` to `first_row[w + 1]`. `shared` replace buffers."""
        self.plan = plan
        shards = int(values["shards"])
        chunks = program.chunks if program else np.arange(len(first_row))
        groups = _group_bounds(first_row[chunks], shards)
        mask = np.zeros((len(action), 0), bool) if outputs.mask is None else outputs.mask
        values = {
            **values,
            "mask_width": mask.shape[1],
            "group_bounds": len(groups),
            "group_count": len(groups) - 1,
            "chunk_bounds": len(chunks),
            "env_kernel_count": len(program.kernels) if program else 0,
            "env_threads": len(program.tables) if program else 0,
        }
        model = self.model = Model.allocate(values)
        plan.fill(model)
        model.chunks[:] = chunks
        model.group_chunks[:] = groups
        model.group_rows[:] = first_row[chunks[groups]]
        # Groups that run at the same time lie far apart, or their arrays would share cache lines.
        numbers = np.arange(len(groups) - 1)
        model.group_order[:] = np.argsort(numbers % math.ceil(len(numbers) / shards), kind="stable")
        if program:
            model.env_kernels[:] = program.kernels
            model.env_tables[:] = program.tables
        env_buffers = {
            "env_obs": outputs.obs,
            "env_final_obs": outputs.final_obs,
            "env_mask": mask,
            "env_active": outputs.active,
            "env_reward": outputs.reward,
            "env_terminated": outputs.terminated,
            "env_truncated": outputs.truncated,
            "env_action": action,
        }
        empty = State()
        empty.values = values
        self.state = empty.over(Buffers.allocate(values).storage | env_buffers | dict(shared or {}))
        later = ["anchor"] if values["computes_values"] else _PROGRAMS
        self.instance = Instance.compile(
            "learner", model, self.state, _PROGRAMS, threads=shards, later=later
        )

    def run(self, program: str) -> None:
        self.state.next_task[0] = 0
        self.instance.run(program)

    def collect(self, first_step: int, end_step: int) -> None:
        self.model.first_step[0] = first_step
        self.model.end_step[0] = end_step
        self.run("collect")

    def split_among_shards(self, samples: Words, shard_size: int) -> int:
        """Split samples among as many shards as they are worth, and return how many have any."""
        model = self.model
        count = len(samples)
        most = len(model.minibatch_bounds) - 1
        shards = min(max(round(count / shard_size), 1), most)
        model.minibatch[:count] = samples
        model.minibatch_bounds[:] = np.minimum(np.arange(most + 1), shards) * count // shards
        return shards if count else 0

    def views(self) -> Weights:
        """Return the parameters, and the normaliser's mean and scale, by their names."""
        state = self.state
        spec = self.plan.spec
        views = {LOG_STD: state.weights[: spec.outputs]} if spec.is_continuous else {}
        for linear in spec.linears:
            own = state.weights[self.plan.parameters[linear.name] :][: linear.num_parameters]
            views[linear.weight] = own[: -linear.outputs].reshape(linear.outputs, -1)
            views[linear.bias] = own[-linear.outputs :]
        for part, prefix in spec.normalisers:
            views[f"{prefix}.mean"] = state.mean[self.plan.moments[part.name]]
            views[f"{prefix}.scale"] = state.scale[self.plan.moments[part.name]]
        return views

    def load(self, weights: Weights) -> None:
        for name, view in self.views().items():
            view[...] = weights[name]
        self.run("pack")


def _group_bounds(first_row: NDArray[np.integer[Any]], threads: int) -> Words:
    """Return the bounds of runs of chunks that hold about equally many rows."""
    rows = int(first_row[-1])
    groups = max(
        math.ceil(rows / _MOST_ROWS_IN_GROUP), _GROUPS_PER_THREAD * threads * (threads > 1)
    )
    return np.unique(np.searchsorted(first_row, np.linspace(0, rows, max(groups, 1) + 1).round()))


class NativeActor:
    """Runs a policy for a fixed number of rows, on the calling thread."""

    def __init__(self, plan: Plan, weights: Weights, rows: int, mask_width: int | None) -> None:
        values = plan.values(rows, steps=1, shards=1, trains=False)
        self._given = StepOutputs.allocate(rows, int(values["obs_width"]), mask_width)
        self._action = np.zeros((rows, int(values["heads"])), f32)
        self._network = _Network(plan, values, self._given, self._action, np.array([0, rows]))
        self._network.load(weights)

    def act(self, obs: Floats, active: Bools, mask: Bools | None, noise: Floats | None) -> Floats:
        """Return the actions `[rows, heads]`, which without noise are the likeliest ones."""
        network = self._network
        with network.instance.lock:
            self._given.obs[:] = obs
            self._given.active[:] = active
            if self._given.mask is not None:
                self._given.mask[:] = mask
            network.model.is_deterministic[0] = noise is None
            network.state.sampled[:] = 0 if noise is None else noise
            network.collect(0, 1)
            return self._action.copy()


class NativeLearner:
    """A `ppo.Learner` on CPU threads.

    Attributes:
        anchor_probs: `[samples, outputs]`, the distributions toward which `anchor_weight` pulls.
            An anchor fills them. Without one, the caller may write one-hot targets.
    """

    xp: Any = np
    is_recurrent = False

    def __init__(
        self, env: TrainingEnv, signature: EnvSignature, config: TrainConfig, threads: int
    ) -> None:
        self._env = env
        self._signature = signature
        self._config = config
        spec = NetworkSpec.of(signature.layout, signature.actions, config)
        plan = Plan(spec, signature.layout, signature.actions, config)
        self.steps = config.horizon(env.rows)
        monitor = env.monitor if isinstance(env, MonitoredEnv) else None
        self._monitor = monitor if monitor and monitor.has_chunk_program else None
        with (
            self._monitor.chunk_program() if self._monitor else contextlib.nullcontext() as program
        ):
            values = plan.values(env.rows, self.steps, threads, trains=True)
            self._network = _Network(plan, values, env.outputs, env.action, env.first_row, program)
        self._model = self._network.model
        self._state = self._network.state
        self.active = self._by_step(self._state.active)
        self.values = self._by_step(self._state.old_values)
        self.anchor_probs = self._state.anchor_probs
        self._anchor: _Network | None = None
        self._targets: Targets | None = None
        self._updates = np.zeros((), np.int64)
        # A scheduled log_std is no part of the gradient, nor of the optimiser's state.
        is_scheduled = spec.is_continuous and config.final_action_std is not None
        self._trained = slice(spec.outputs if is_scheduled else 0, None)
        self._sums: Weights = {}
        self.load(spec.initial_weights(config))
        self.seed(config.seed)

    def close(self) -> None:
        self._network.instance.close()
        if self._anchor:
            self._anchor.instance.close()

    def set_anchor(self, anchor: Anchor) -> None:
        """The anchor reads the same parts as the policy, so it can run on the stored rollout."""
        env = self._env
        layout = self._signature.layout
        actions = self._signature.actions
        plan = Plan(NetworkSpec.of(layout, actions, anchor.config), layout, actions, anchor.config)
        values = plan.values(env.rows, self.steps, len(self._state.cycles), trains=False)
        values["anchor_samples"] = len(self.anchor_probs)
        shared = {name: self._state.storage[name] for name in _SHARED_WITH_ANCHOR}
        self._anchor = _Network(plan, values, env.outputs, env.action, env.first_row, None, shared)
        self._anchor.load(anchor.weights)
        self._anchor.run("anchor")  # on no sample, to compile it before the budget's clock starts

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def uniform(self, *shape: int) -> Floats:
        return self._random.random(shape, f32)

    def permutation(self, count: int) -> Words:
        return self._random.permutation(count)

    def set_action_std(self, std: float) -> None:
        if self._model.is_continuous:
            self._state.weights[: len(self._model.action_low)] = math.log(std)

    def collect(self) -> float:
        self._random.random(out=self._state.sampled, dtype=f32)
        return self._collect_fused() if self._monitor else self._collect_by_steps()

    def compute_gae(self) -> Floats:
        state = self._state
        config = self._config
        steps = state.rewards, state.old_values, state.final_values, state.ended, state.active
        advantages = np.empty_like(self.values)
        rollout.compute_gae(
            tuple(map(self._by_step, steps)),  # type: ignore[arg-type]
            state.last_values,
            f32(config.gamma),
            f32(config.gae_lambda),
            f32(config.reward_scale),
            advantages,
        )
        return advantages

    def loss_sums(self, minibatch: Words, targets: Targets, entropy_weight: float) -> Floats:
        state = self._state
        if targets is not self._targets:
            self._targets = targets
            state.advantages[:] = targets.advantages.ravel()
            state.returns[:] = targets.returns.ravel()
            state.sample_weights[:] = targets.sample_weights.ravel()
            if self._anchor:
                kept = np.flatnonzero(state.sample_weights)
                self._anchor.split_among_shards(kept, self._config.shard_size)
                self._anchor.run("anchor")
        self._model.entropy_weight[0] = entropy_weight
        shards = self._network.split_among_shards(minibatch, self._config.shard_size)
        self._network.run("losses")
        sums: Floats = state.shard_sums[:shards, : len(state.weights) + SHARD_SUMS].sum(0)
        return sums[self._trained]

    def step(self, gradient: Floats, lr_scale: float) -> None:
        model = self._model
        self._updates += 1
        updates = int(self._updates)
        model.adam_rate[0] = lr_scale * self._config.learning_rate / (1 - BETA1**updates)
        model.variance_correction[0] = 1 / (1 - BETA2**updates)
        model.muon_rate[0] = lr_scale * self._config.muon_rate
        self._state.gradient[self._trained] = gradient
        self._network.run("step")

    def update_normaliser(self, samples: Words, all_reduce: Callable[[Any], Any]) -> None:
        self._network.split_among_shards(samples, self._config.shard_size)
        self._network.run("moments")
        added = all_reduce(self._state.moment_sums.sum(0))
        for name, columns in self._network.plan.moments.items():
            self._sums[name] += added[:, columns]
            count, total, squares = self._sums[name]
            if count.any():
                mean = total / count
                variance = squares / count - mean**2
                self._state.mean[columns] = mean
                self._state.scale[columns] = np.where(variance > MIN_VARIANCE, variance, 1) ** -0.5

    def state_dict(self) -> Weights:
        normalisers = self._network.plan.spec.normalisers
        sums = {f"{prefix}.sums": self._sums[part.name] for part, prefix in normalisers}
        return {name: each.copy() for name, each in (self._network.views() | sums).items()}

    def load(self, weights: Weights) -> None:
        self._network.load(weights)
        for part, prefix in self._network.plan.spec.normalisers:
            self._sums[part.name] = weights[f"{prefix}.sums"].copy()

    def optimiser_state(self) -> Weights:
        return {
            "momentum": self._state.momentum[self._trained],
            "variance": self._state.variance[self._trained],
            "updates": self._updates,
        }

    def load_optimiser_state(self, saved: Mapping[str, NDArray[Any]]) -> None:
        for name, array in self.optimiser_state().items():
            array[...] = saved[name]

    def recurrent_state(self) -> Floats:
        return np.zeros((self._env.rows, 0), f32)

    def load_recurrent_state(self, saved: Floats) -> None:
        pass

    def _by_step(self, samples: NDArray[Any]) -> NDArray[Any]:
        return samples.reshape(self.steps, -1)

    def _collect_fused(self) -> float:
        assert self._monitor is not None
        state = self._state
        state.cycles[:] = 0
        started = time.perf_counter()
        with self._monitor.chunk_program() as program:
            self._network.collect(0, self.steps + 1)
            if state.failure[Failure.COUNT]:
                failure = state.failure[[Failure.KERNEL, Failure.STATUS, Failure.EXCEPTION]]
                raise_failure(program.launches, KernelError(*failure))
        cycles = state.cycles.sum(0).tolist()
        share: float = cycles[Cycles.ENV] / max(cycles[Cycles.ALL], 1)
        return share * (time.perf_counter() - started)

    def _collect_by_steps(self) -> float:
        seconds = 0.0
        for step in range(self.steps):
            self._network.collect(step, step + 1)
            started = time.perf_counter()
            self._env.step(None)
            seconds += time.perf_counter() - started
        self._network.collect(self.steps, self.steps + 1)
        return seconds
