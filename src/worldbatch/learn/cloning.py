"""Behaviour cloning of an env's expert into an anchor policy, as in human-regularised PPO.

Cloning is the native learner's loop on rollouts that the expert labels. With no advantages, and the
expert's one-hot actions in the place of an anchor, PPO's loss is their cross-entropy. So no data
set is held, and every rollout draws new scenes and new augmentations.

As in DAgger (Ross et al., 2011), the anchor takes some of the actions itself, and so learns to
recover from its own errors.
"""

import contextlib
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper
from numpy.typing import NDArray

from worldbatch.core.env import BatchEnv
from worldbatch.core.layout import Layout
from worldbatch.jit.tables import Bools
from worldbatch.learn import learners
from worldbatch.learn.config import TrainConfig
from worldbatch.learn.distributed import Distributed
from worldbatch.learn.native.learner import NativeLearner
from worldbatch.learn.network_spec import Weights
from worldbatch.learn.ppo import PPO, Anchor, Targets
from worldbatch.learn.signature import ActionSpec, EnvSignature
from worldbatch.learn.vec_env import Env, TrainingEnv
from worldbatch.util.errors import InputError

ROWS = 512
_ROLLOUTS = 120
_EXPERT_SHARE = 0.5  # of the actions that are taken


def anchor_config(layout: Layout, config: TrainConfig) -> TrainConfig:
    """Return the network of a run's anchor, and the settings by which it is cloned.

    A checkpoint holds the anchor's weights alone, so the network must stay as it is here.
    """
    rasters = (part.name for part in layout if part.kind == "raster")
    return TrainConfig(
        hidden=(64, 64),
        slot_channels=(16,),
        separate_critic=False,
        critic_hidden=(),
        ignored_parts=(*config.ignored_parts, *rasters),
        seed=config.seed,
        threads=config.threads,
        batch_size=32 * ROWS,
        minibatch_size=1024,
        value_weight=0,
        entropy_weight=0,
        anchor_weight=1,
        learning_rate=0.004,
    )


def clone(env: Env, signature: EnvSignature, config: TrainConfig) -> Anchor:
    """Return an anchor that imitates `env.expert_actions`, in another env on the same data."""
    own = anchor_config(signature.layout, config)
    try:
        with _env_for_cloning(env, signature, own) as second:
            return Anchor(own, _fit(_Labelled(second, own.seed), signature, own))
    except InputError as error:
        raise InputError(f"anchor_weight={config.anchor_weight:g}: {error}") from None


def _env_for_cloning(env: Env, signature: EnvSignature, config: TrainConfig) -> BatchEnv:
    if not isinstance(env, BatchEnv):
        raise InputError("an anchor is cloned in a worldbatch env without wrappers")
    env.reset(seed=config.seed)
    env.expert_actions()  # an env without logs refuses, before a second one is made
    if signature.actions.continuous or any(part.kind == "choices" for part in signature.layout):
        raise InputError("an anchor needs discrete actions, and not continuous or listed ones")
    try:
        return env.with_options(**env.options.FOR_CLONING, num_envs=ROWS, device="cpu")
    except InputError as error:
        raise InputError(f"cloning needs the logs, and adds nothing to them ({error})") from None


class _Labelled(VectorWrapper):
    """Keeps the expert's actions, and takes a share of them in the place of the learner's."""

    env: BatchEnv

    def __init__(self, env: BatchEnv, seed: int) -> None:
        super().__init__(env)
        self._random = np.random.default_rng(seed)
        self._labels: list[tuple[NDArray[Any], Bools]] = []

    def step(self, actions: Any) -> Any:
        expert, valid = self.env.expert_actions()
        self._labels.append((expert, valid))
        overruled = self._random.random(self.num_envs) < _EXPERT_SHARE
        actions[overruled] = expert[overruled]
        return self.env.step(actions)

    def pop_labels(self) -> tuple[NDArray[Any], Bools]:
        """Return the expert's actions since the last call, and which were valid, by step."""
        actions, valid = map(np.stack, zip(*self._labels, strict=True))
        self._labels.clear()
        return actions, valid


def _fit(env: _Labelled, signature: EnvSignature, config: TrainConfig) -> Weights:
    stepped = TrainingEnv.of(env, config.seed, may_stay_on_gpu=False)
    learner = NativeLearner(stepped, signature, config, learners.count_threads(config))
    ppo = PPO(learner, config, Distributed("cpu", is_alone=True))
    pairs = 0
    with contextlib.closing(learner):
        for rollout in range(_ROLLOUTS):
            ppo.anneal(rollout / _ROLLOUTS)
            learner.collect()
            actions, valid = env.pop_labels()
            learner.anchor_probs[:] = _one_hot(actions, signature.actions)
            zeros = np.zeros(valid.shape, np.float32)
            targets = Targets(zeros, zeros, np.float32(valid & learner.active))
            pairs += int(np.count_nonzero(targets.sample_weights))
            ppo.update_normaliser()
            for minibatch in ppo.shuffled_minibatches(targets):
                ppo.update(minibatch, targets)
        if not pairs:
            raise InputError("no row has a log to follow")
        return learner.state_dict()


def _one_hot(actions: NDArray[Any], spec: ActionSpec) -> Bools:
    """Return `[samples, outputs]`, with the heads side by side."""
    indices = actions.reshape(-1, len(spec.low)) - spec.bounds[0]
    heads = zip(indices.T, spec.counts, strict=True)
    return np.hstack([index[:, None] == np.arange(count) for index, count in heads])
