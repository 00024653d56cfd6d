"""An arm follows a target that jumps: worldbatch train --stages examples/arm.py --out runs/arm"""

import math
from dataclasses import dataclass

import mujoco

import worldbatch as wb
from worldbatch.rigid import Model, Observation

MODEL = """<mujoco><option integrator="implicitfast" timestep="0.005"/>
  <default><geom type="capsule" size="0.03"/><joint axis="0 1 0" armature="0.05"/>
    <position kp="150" dampratio="1" inheritrange="1"/></default>
  <worldbody><geom type="plane" size="0 0 1"/>
    <body mocap="true"><geom type="sphere" contype="0" conaffinity="0" rgba="0 0.7 0.3 1"/></body>
    <body pos="0 0 0.04"><joint name="waist" axis="0 0 1" range="-90 90"/>
      <geom fromto="0 0 0 0 0 0.2"/>
      <body pos="0 0 0.2"><joint name="shoulder" range="-30 100"/><geom fromto="0 0 0 0 0 0.35"/>
        <body pos="0 0 0.35"><joint name="elbow" range="0 150"/><geom fromto="0 0 0 0 0 0.35"/>
          <site name="hand" pos="0 0 0.38"/></body></body></body></worldbody>
  <actuator><position joint="waist"/><position joint="shoulder"/><position joint="elbow"/>
  </actuator><sensor>
  <framelinvel name="hand_velocity" objtype="site" objname="hand"/></sensor>
  <keyframe><key name="home" qpos="0 0.4 1.6"/></keyframe></mujoco>"""


@dataclass(frozen=True, kw_only=True)
class Options(wb.rigid.TaskOptions):
    """An arm follows a target that jumps. Each option below is a field of `model`, and a flag."""

    episode_length: int = 250
    hand: wb.rigid.Site = "hand"
    """The site that is to reach."""
    speedometer: wb.rigid.Sensor = "hand_velocity"
    """The sensor of its velocity."""
    radius: tuple[float, float] = (0.3, 0.55)
    """How far out the target lies, in metres."""
    tolerance: float = 0.03
    """Success is a distance below this, in metres."""
    jump_seconds: float = 2.0


class State(wb.rigid.State):
    distance: wb.Floats = wb.array("rows")


@wb.stage
def move_target(model: Model, state: State, row: int) -> None:
    radius = wb.random.between(state, row, model.radius[0], model.radius[1])
    angle = wb.random.between(state, row, -1.2, 1.2)
    state.mocap_pos[row, 0, 0] = radius * math.cos(angle)
    state.mocap_pos[row, 0, 1] = radius * math.sin(angle)
    state.mocap_pos[row, 0, 2] = wb.random.between(state, row, 0.15, 0.55)


@wb.stage
def measure(model: Model, state: State, row: int) -> None:
    hand = state.site_xpos[row, model.hand]
    state.distance[row] = wb.rigid.distance(hand, state.mocap_pos[row, 0])


@wb.stage
def show_error(model: Model, state: State, row: int, out: wb.Floats) -> None:
    for axis in range(3):
        out[axis] = state.mocap_pos[row, 0, axis] - state.site_xpos[row, model.hand, axis]


@wb.stage
def closeness(model: Model, state: State, row: int) -> float:
    return math.exp(-5 * state.distance[row]) - 2 * float(state.distance[row])


@wb.stage
def haste(model: Model, state: State, row: int) -> float:
    first = model.sensor_adr[model.speedometer]
    return wb.rigid.squared_norm(state.sensordata[row, first : first + 3])


@wb.stage
def is_there(model: Model, state: State, row: int) -> bool:
    return bool(state.distance[row] < model.tolerance)


class Arm(wb.rigid.Task):
    options_type = Options
    state_type = State
    default_model = mujoco.MjSpec.from_string(MODEL)
    actions = "delta"
    on_reset = (move_target,)
    intervals = {move_target: "jump_seconds"}
    on_step = (measure,)
    observations = {
        **{name: Observation(name, noise=0.002) for name in ("qpos", "qvel", "ctrl_base")},
        "error": Observation(show_error, 3),
    }
    rewards = {"closeness": (closeness, 1.0), "haste": (haste, -0.01)}
    success = is_there


wb.register("arm", Arm)
