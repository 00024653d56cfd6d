"""A batch of any task, stepped from inside a compiled JAX program.

On a GPU each call waits for its stream once, to read the token or the seed.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from worldbatch.adapters.jax.bridge import Bridge
from worldbatch.adapters.rows import native_env
from worldbatch.core.env import BatchEnv, Info
from worldbatch.util.checks import check_seed
from worldbatch.util.errors import InputError

# Which `JaxEnv` gave it, and the env's `times_advanced` at that time.
_TOKEN = jax.ShapeDtypeStruct((2,), np.uint32)
_serial_numbers = itertools.count(1)


class JaxEnv:
    """The worlds stay in the env. A `state` is a token that orders the calls, good for one step.

    Attributes:
        batch: The native env.
    """

    def __init__(self, env: BatchEnv) -> None:
        self.batch = native_env("JaxEnv", env)
        with env.lending() as results:
            self._bridge = Bridge("env", results()[0])
            obs, *flags, info = jax.tree.map_with_path(_shape_of, results())
        self._action_type = np.float32 if isinstance(env.single_action_space, Box) else np.int32
        calls = _HostCalls(env, self._bridge)
        callback = functools.partial(self._bridge.callback, has_side_effect=True)
        self._reset = jax.jit(callback(calls.reset, (_TOKEN, obs, info)))
        self._step = jax.jit(callback(calls.step, (_TOKEN, obs, *flags, info)))

    def reset(self, seed: Any, after: Any = None) -> tuple[jax.Array, jax.Array, Info]:
        """Restart every world, and return `state, obs, info`.

        Args:
            seed: A whole number, traced or not, or a PRNG key.
            after: The state of an earlier call in the same program, which is to run first.
        """
        earlier = None if after is None else self._checked_state(after)
        state, obs, info = self._bridge.run(self._reset, _encoded_seed(seed), earlier)
        return state, obs, info

    def step(
        self, state: Any, actions: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array, Info]:
        """Return `state, obs, reward, terminated, truncated, info`."""
        state = self._checked_state(state)
        shape = self.batch.action_space.shape or ()
        actions = self._bridge.checked("actions", actions, shape, self._action_type)
        return tuple(self._bridge.run(self._step, state, actions))

    def _checked_state(self, state: Any) -> Any:
        if getattr(state, "shape", None) != _TOKEN.shape or state.dtype != _TOKEN.dtype:
            raise InputError(f"state is what reset or step returned first, not {state!r:.80}")
        return self._bridge.checked("state", state, _TOKEN.shape, _TOKEN.dtype)


class _HostCalls:
    """What runs when the program does, on XLA's buffers."""

    def __init__(self, env: BatchEnv, bridge: Bridge) -> None:
        self._env = env
        self._bridge = bridge
        self._serial_number = next(_serial_numbers)

    def reset(self, targets: Any, seed: Any, after: Any) -> None:
        with self._env.lending():
            number = _decoded_seed(np.asarray(self._bridge.view(seed)).reshape(seed.shape))
            self._deliver(targets, self._env.reset(seed=number))

    def step(self, targets: Any, state: Any, actions: Any) -> None:
        with self._env.lending():
            self._check_token(*np.asarray(self._bridge.view(state)).tolist())
            self._deliver(targets, self._env.step(self._bridge.view(actions)))

    def _token(self) -> list[int]:
        return [self._serial_number, self._env.times_advanced % 2**32]

    def _check_token(self, serial_number: int, advances: int) -> None:
        if serial_number != self._serial_number:
            raise InputError("the state is not from this JaxEnv")
        if [serial_number, advances] != self._token():
            raise InputError(
                "the state is stale: the env has been stepped or reset since. A state is a token, "
                "not a copy of the worlds, so pass each step the latest one"
            )

    def _deliver(self, targets: Any, results: Any) -> None:
        token, *buffers, info = targets
        pairs = [(token, self._token()), *zip(buffers, results[:-1], strict=True)]
        pairs += _paired(info, results[-1])
        view = self._bridge.view
        self._bridge.copy([(view(each), array) for each, array in pairs])


def _paired(targets: Info, info: Info) -> list[tuple[Any, Any]]:
    pairs = []
    for key, target in targets.items():
        if isinstance(target, dict):
            pairs += _paired(target, info[key])
        else:
            pairs.append((target, info[key]))
    return pairs


def _shape_of(path: Any, array: Any) -> jax.ShapeDtypeStruct:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        key = jax.tree_util.keystr(path[1:])
        raise InputError(f"info{key} is {array.dtype}, for which JAX needs jax_enable_x64")
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _encoded_seed(seed: Any) -> Any:
    """Return an integer, or a number of any size as 32-bit words with the highest first."""
    if not isinstance(seed, jax.Array):
        number = check_seed(seed)
        words = max(2, -(-number.bit_length() // 32))
        return np.frombuffer(number.to_bytes(4 * words), ">u4").astype(np.uint32)
    if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key) and not seed.shape:
        return jax.random.key_data(seed)
    is_raw_key = seed.shape == (2,) and seed.dtype == np.uint32
    if is_raw_key or (jnp.issubdtype(seed.dtype, np.integer) and not seed.shape):
        return seed
    raise InputError(
        f"seed must be one whole number or PRNG key, not {seed.dtype} of the shape {seed.shape}"
    )


def _decoded_seed(seed: Any) -> int:
    return int.from_bytes(seed.astype(">u4").tobytes()) if seed.ndim else int(seed)
