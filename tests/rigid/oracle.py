"""Compares what a Simulation and MuJoCo C make of the same states."""

import mujoco
import numpy as np

from benchmarks.oracle import STATE, expected, ours


def model_of(bodies, rest=""):
    return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody>{rest}</mujoco>")


def words(numbers):
    return " ".join(f"{number:.6g}" for number in np.ravel(numbers))


def random_states(model, count, seed=0, spread=1.0):
    rng, data, states = np.random.default_rng(seed), mujoco.MjData(model), []
    for _ in range(count):
        state = {name: rng.normal(size=getattr(data, name).shape) for name in STATE}
        state["qpos"] = model.qpos0.copy()
        mujoco.mj_integratePos(model, state["qpos"], rng.normal(size=model.nv), spread)
        state["mocap_pos"] = data.mocap_pos + 0.1 * state["mocap_pos"]
        state["mocap_quat"] /= np.linalg.norm(state["mocap_quat"], axis=1, keepdims=True)
        states.append({name: np.float32(value) for name, value in state.items()})
    return states


def step_errors(model, states, **options):
    """Return each state's worst error of qvel and act after a step, over 1 + what is expected."""
    wanted = np.hstack(expected(model, states, "qvel", "act", call=mujoco.mj_step))
    with ours(model, states, **options) as simulation:
        simulation.step()
        found = np.hstack([simulation.qvel, simulation.act])
        return np.max(np.abs(found - wanted) / (1 + np.abs(wanted)), axis=1)


def with_external_forces(model, data):
    mujoco.mj_forward(model, data)
    mujoco.mj_rnePostConstraint(model, data)


def assert_outputs(model, states, names, tolerance):
    """Check outputs after `forward`, of which none may be all zero."""
    with ours(model, states) as simulation:
        simulation.forward()
        every = expected(model, states, *names, call=with_external_forces)
        for name, wanted in zip(names, every, strict=True):
            assert wanted.any(), name
            assert_close(getattr(simulation, name), wanted, tolerance, name)


def assert_close(actual, wanted, tolerance, name=""):
    """The tolerance is a share of the largest number in each world, or of 1."""
    axes = tuple(range(1, np.ndim(wanted)))
    scale = np.abs(wanted).max(axis=axes, keepdims=True, initial=1)
    np.testing.assert_allclose(actual / scale, wanted / scale, rtol=0, atol=tolerance, err_msg=name)
