"""A `Simulation` as pure functions of one world's data, in the manner of MJX."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from worldbatch.adapters.jax.bridge import Bridge
from worldbatch.util.checks import check_whole
from worldbatch.util.errors import InputError, unknown

if TYPE_CHECKING:  # JaxEnv is to work without MuJoCo
    from worldbatch.rigid import Simulation

Arrays: TypeAlias = dict[str, Any]
Function: TypeAlias = Callable[[Arrays], Arrays]

# Together these two are all that a step starts from, and a step changes only the second.
_CONTROLS = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat", "eq_active")
_STATE = (
    *("qpos", "qvel", "act", "qacc_warmstart", "qpos_remainder", "steps"),
    *("diverged", "contacts_dropped", "unconverged"),
)
_USUAL_OUTPUTS = ("qacc", "actuator_force", "sensordata")


@jax.tree_util.register_pytree_with_keys_class
class Data:
    """One world, as an immutable pytree. Its attributes have MuJoCo's names."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        vars(self).update(arrays)

    def replace(self, **arrays: Any) -> "Data":
        """Return a copy with other values for some fields."""
        if others := arrays.keys() - vars(self).keys():
            raise unknown("field of the data", others.pop(), vars(self))
        return Data(vars(self) | arrays)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the data has no {name}; if it is an output, list it in `outputs`")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"the data is immutable; use replace({name}=...)")

    def __repr__(self) -> str:
        return f"Data({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        names = tuple(sorted(vars(self)))
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], arrays: Iterable[Any]) -> "Data":
        return cls(dict(zip(names, arrays, strict=True)))


class JaxPhysics:
    """Each call overwrites the simulation's state. Entry `i` of a `vmap` runs in world `i`.

    Args:
        outputs: Those of the simulation's outputs that the data is to hold.
    """

    def __init__(self, simulation: "Simulation", outputs: Iterable[str] = ()) -> None:
        self.simulation = _native_simulation(simulation)
        outputs = _checked_outputs(outputs)
        for name in outputs:
            getattr(simulation, name)  # which takes its memory now, or refuses a sensor
        self._bridge = Bridge("simulation", simulation.qpos)
        with simulation.lending() as engine:
            views = {name: engine.field(name) for name in (*_CONTROLS, *_STATE, *outputs)}
        self._fields = {n: jax.ShapeDtypeStruct(a.shape, a.dtype) for n, a in views.items()}
        results = {name: self._fields[name] for name in (*_STATE, *outputs)}
        self._program = functools.cache(
            functools.partial(_program, simulation, self._bridge, results)
        )

    def make_data(self, keyframe: str | int | None = None) -> Data:
        """Return a world in the model's own pose or a keyframe, with zeros for its outputs."""
        with self.simulation.lending() as engine:
            self.simulation.reset(keyframe=keyframe)
            first = {name: np.asarray(engine.field(name))[0].copy() for name in self._fields}
        first["time"] = _time(self.simulation, first.pop("steps"))
        return Data(self._bridge.run(jax.device_put, first))

    def step(self, data: Data, n: int = 1) -> Data:
        """Take `n` time steps. As in MuJoCo, outputs are from before the last."""
        return self._call(data, check_whole("n", n, least=1, most=2**31 - 1))

    def forward(self, data: Data) -> Data:
        """Compute the outputs for the state as it is."""
        return self._call(data, 0)

    def _call(self, data: Data, steps: int) -> Data:
        if not isinstance(data, Data):
            raise InputError(f"data is what make_data, step or forward returned, not {data!r:.80}")
        inputs = {"time": self._bridge.checked("data.time", data.time, (), np.float32)}
        for name in {*_CONTROLS, *_STATE} - {"steps"}:
            field = self._fields[name]
            given = getattr(data, name)
            inputs[name] = self._bridge.checked(f"data.{name}", given, field.shape[1:], field.dtype)
        return Data(self._bridge.run(self._program(steps), inputs))


def _program(simulation: "Simulation", bridge: Bridge, results: Arrays, steps: int) -> Function:
    """Return the function from one world's inputs to all its fields. 0 steps are a `forward`."""
    worlds = simulation.worlds

    @_merging_vmaps
    def advance_worlds(inputs: Arrays) -> Arrays:
        count = len(inputs["qpos"])
        if not 0 < count <= worlds:
            raise InputError(f"vmap over {count} entries, and the simulation has {worlds=}")
        run = functools.partial(_run, simulation, bridge, steps, count)
        padded = {name: _padded(array, worlds) for name, array in inputs.items()}
        written = bridge.callback(run, results, has_side_effect=False)(padded)
        return {name: array[:count] for name, array in written.items()}

    def advance(inputs: Arrays) -> Arrays:
        given = dict(inputs)
        clock = given.pop("time") / np.float32(simulation.model.opt.timestep)
        given["steps"] = jnp.round(clock).astype(np.int32)[None]
        written = advance_worlds({name: array[None] for name, array in given.items()})
        fields = inputs | {name: array[0] for name, array in written.items()}
        fields["time"] = _time(simulation, fields.pop("steps"))
        return fields

    return jax.jit(advance)


def _merging_vmaps(function: Function) -> Function:
    """Let each `vmap` over a function of a batch merge its axis into the batch's."""
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def merge(size: int, is_mapped: list[Any], inputs: Arrays) -> tuple[Arrays, Arrays]:
        merged = {}
        for name, array in inputs.items():
            count, *shape = array.shape[1:] if is_mapped[0][name] else array.shape
            whole = jnp.broadcast_to(array, (size, count, *shape))
            merged[name] = whole.reshape(size * count, *shape)
        results = {n: a.reshape(size, count, *a.shape[1:]) for n, a in mapped(merged).items()}
        return results, dict.fromkeys(results, True)

    return mapped


def _run(
    simulation: "Simulation",
    bridge: Bridge,
    steps: int,
    count: int,
    results: Arrays,
    inputs: Arrays,
) -> None:
    with simulation.lending() as engine:
        if count < simulation.worlds:
            _require_alike(engine, count)
        bridge.copy((engine.field(name), bridge.view(each)) for name, each in inputs.items())
        if steps:
            engine.step(steps)
        else:
            engine.forward(None)
        bridge.copy((bridge.view(each), engine.field(name)) for name, each in results.items())


def _require_alike(engine: Any, count: int) -> None:
    """A call whose inputs `vmap` does not map runs once, and must then hold for every world."""
    for name in engine.own_settings():
        values = np.asarray(engine.field(name))
        if (values != values[0]).any():
            raise InputError(
                f"the worlds differ in {name}, so a call must be mapped over all "
                f"{len(values)} of them, and not {count}"
            )


def _time(simulation: "Simulation", steps: Any) -> Any:
    return steps[0].astype(np.float32) * np.float32(simulation.model.opt.timestep)


def _native_simulation(simulation: object) -> "Simulation":
    from worldbatch.rigid import Simulation

    if not isinstance(simulation, Simulation):
        raise InputError(f"JaxPhysics takes a worldbatch.rigid.Simulation, not {simulation!r:.80}")
    if simulation.settings.engine != "worldbatch":
        raise InputError("JaxPhysics needs engine='worldbatch', and not engine='mujoco'")
    return simulation


def _checked_outputs(outputs: Iterable[str]) -> tuple[str, ...]:
    from worldbatch.rigid.tables import ON_DEMAND

    if isinstance(outputs, str) or not isinstance(outputs, Iterable):
        raise InputError(f"outputs is a list of names, not {outputs!r:.80}")
    names = tuple(outputs)
    known = (*_USUAL_OUTPUTS, *ON_DEMAND)
    for name in names:
        if name not in known:
            raise unknown("output", name, known)
    return names


def _padded(array: jax.Array, worlds: int) -> jax.Array:
    """Fill the spare worlds with the last one, so that they raise no error of their own."""
    if len(array) == worlds:
        return array
    spare = jnp.broadcast_to(array[-1], (worlds - len(array), *array.shape[1:]))
    return jnp.concatenate([array, spare])
