"""The peers' bicycles. Each step forgets the sign of the speed, so no car keeps reversing.

A steering angle becomes *wheels*: the cosine and the sine of the slip, and the turn for each
wheelbase of the way.
"""

import math

from numpy import float32 as f32

from worldbatch.drive.presets.tables import Model, State
from worldbatch.drive.stages import dynamics, experts
from worldbatch.drive.stages.dynamics import FASTEST
from worldbatch.drive.tables import STEP
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import Stage, stage

Wheels = tuple[Vec, Vec, Vec]


@stage
def gpudrive_wheels(steering: Vec) -> Wheels:
    """Only the tangent counts, so past a right angle the car steers the other way."""
    cos, sin = dynamics.slip_of(trig.wrap_angle(steering))
    sin = -sin if cos < 0 else sin
    return abs(cos), sin, f32(2) * sin


@stage
def pufferdrive_wheels(steering: Vec) -> Wheels:
    """The slip has a hyperbolic tangent where the geometry has an inverse one."""
    cos, sin = trig.cos_sin(steering)
    tangent = sin / cos
    cos, sin = trig.cos_sin(f32(math.tanh(tangent * f32(0.5))))
    return cos, sin, cos * tangent


def _reader(wheels_of: Stage) -> Stage:
    @stage
    def read_action(model: Model, state: State, row: int) -> tuple[Vec, Wheels]:
        if model.continuous:
            acceleration = dynamics.control(model, state, row, 0)
            cos, sin, turn = wheels_of(dynamics.control(model, state, row, 1))
        else:
            index = max(int(state.action[row, 0]), 0)
            choices = len(model.wheels)
            acceleration = model.pedals[index // choices]
            wheels = model.wheels[index % choices]
            cos = wheels[0]
            sin = wheels[1]
            turn = wheels[2]
        handedness = state.handedness[model.world[row]]
        return acceleration, (cos, sin * handedness, turn * handedness)

    return read_action


_read_gpudrive = _reader(gpudrive_wheels)
_read_pufferdrive = _reader(pufferdrive_wheels)


@stage
def drive_gpudrive(model: Model, state: State, row: int) -> None:
    acceleration, (cos, sin, turn) = _read_gpudrive(model, state, row)
    before = abs(state.speed[row])
    gain = acceleration * STEP
    travel = (before + gain * f32(0.5)) * STEP
    turn *= travel / dynamics.wheelbase(model, state, row)
    dynamics.move(state, row, travel * cos, travel * sin, turn, before + gain)


@stage
def drive_pufferdrive(model: Model, state: State, row: int) -> None:
    """Go at the new speed for the whole step, with the scaled length for a wheelbase."""
    acceleration, (cos, sin, turn) = _read_pufferdrive(model, state, row)
    speed = simd.clip(abs(state.speed[row]) + acceleration * STEP, -FASTEST, FASTEST)
    travel = speed * STEP
    dynamics.move(state, row, travel * cos, travel * sin, turn * travel / state.length[row], speed)


@stage
def follow(model: Model, state: State, row: int) -> None:
    """Find the action that follows the log."""
    wheelbase = dynamics.wheelbase(model, state, row)
    acceleration, steering = experts.bicycle_controls(model, state, row, wheelbase)
    if model.continuous:
        experts.choose(model, state, row, 0, acceleration)
        experts.choose(model, state, row, 1, steering)
        return
    steering *= state.handedness[model.world[row]]
    pedal = wheel = 0
    for choice in range(len(model.pedals)):
        if abs(model.pedals[choice] - acceleration) < abs(model.pedals[pedal] - acceleration):
            pedal = choice
    for choice in range(len(model.wheels)):
        if abs(model.wheels[choice, 3] - steering) < abs(model.wheels[wheel, 3] - steering):
            wheel = choice
    state.expert_action[row, 0] = pedal * len(model.wheels) + wheel
