"""The reward terms with their default weights, and the one termination."""

import math

from numpy import float32 as f32

from worldbatch.jit.stage import stage
from worldbatch.rigid.legged.events import stance_reach
from worldbatch.rigid.legged.step import is_touching
from worldbatch.rigid.legged.tables import Model, State
from worldbatch.rigid.math import HALF, ONE, TWO, ZERO
from worldbatch.rigid.task.vectors import distance, squared_norm

_SHARPNESS = f32(4)
_OVERSHOOT = f32(0.3)  # what a foot loses for swinging too high, beside too low


@stage
def _tracking(error: float) -> float:
    """Return the tracking kernel exp(-error² / 0.25)."""
    return math.exp(-_SHARPNESS * error * error)


@stage
def velocity(model: Model, state: State, row: int) -> float:
    return _tracking(state.velocity_error[row])


@stage
def velocity_error(model: Model, state: State, row: int) -> float:
    return min(state.velocity_error[row], ONE)


@stage
def yaw(model: Model, state: State, row: int) -> float:
    return _tracking(state.yaw_error[row])


@stage
def yaw_error(model: Model, state: State, row: int) -> float:
    return min(state.yaw_error[row], TWO)


@stage
def gait(model: Model, state: State, row: int) -> float:
    """Reward feet that follow the gait clock's swing height, and rest in stance.

    It is linear in the height, since a policy meets a bell curve by leaning on its own noise.
    """
    total = ZERO
    for foot in range(len(model.foot_body)):
        wanted = state.wanted_height[row, foot]
        miss = (max(state.foot_height[row, foot], ZERO) - wanted) / model.swing_height
        if wanted:
            total += max(ONE - max(-miss, _OVERSHOOT * miss), ZERO)
        else:
            total += max(ONE - miss - HALF * state.foot_speed[row, foot], ZERO)
    return total / f32(len(model.foot_body))


@stage
def pattern(model: Model, state: State, row: int) -> float:
    """Return the mean distance of the joints from those of a plain walk at the clock's phase."""
    reach = stance_reach(model, state, row)
    total = ZERO
    for joint in range(len(model.driven_qpos)):
        place = model.driven_qpos[joint]
        error = state.qpos[row, place] - model.home[place]
        for foot in range(len(model.foot_body)):
            lifted = state.wanted_height[row, foot] / model.swing_height
            error -= lifted * model.pattern_lift[foot, joint]
            error -= reach * state.wanted_reach[row, foot] * model.pattern_sweep[foot, joint]
        total += abs(error)
    return total / f32(len(model.driven_qpos))


@stage
def pose(model: Model, state: State, row: int) -> float:
    """Return exp(-|q - home|²) over the driven joints."""
    total = ZERO
    for place in model.driven_qpos:
        total += (state.qpos[row, place] - model.home[place]) ** 2
    return math.exp(-total)


@stage
def height(model: Model, state: State, row: int) -> float:
    return (state.base_height[row] / model.home_height - ONE) ** 2


@stage
def tilt(model: Model, state: State, row: int) -> float:
    """Return the squared xy part of the projected gravity."""
    return ONE - state.up[row][2] ** 2


@stage
def bounce(model: Model, state: State, row: int) -> float:
    """Return the squared vertical velocity of the base."""
    return state.linear_velocity[row][2] ** 2


@stage
def wobble(model: Model, state: State, row: int) -> float:
    """Return the squared roll and pitch rates."""
    return state.angular_velocity[row][0] ** 2 + state.angular_velocity[row][1] ** 2


@stage
def slip(model: Model, state: State, row: int) -> float:
    total = ZERO
    for foot in range(len(model.foot_body)):
        total += state.foot_speed[row, foot] if is_touching(state, row, foot) else ZERO
    return total


@stage
def action_change(model: Model, state: State, row: int) -> float:
    """Return the action rate: the squared difference from the last action.

    The many muscles of a joint together count as much as one servo.
    """
    change = distance(state.applied_action[row], state.previous_action[row])
    share = ONE * f32(len(model.driven_qpos)) / f32(len(state.applied_action[row]))
    return change * change * share


@stage
def effort(model: Model, state: State, row: int) -> float:
    """Return the mean squared activation, which only muscles have."""
    share = ONE / f32(max(len(state.act[row]), 1))
    return squared_norm(state.act[row]) * share


@stage
def power(model: Model, state: State, row: int) -> float:
    return state.power[row]


@stage
def collision(model: Model, state: State, row: int) -> bool:
    return bool(state.has_collided[row])


@stage
def fall(model: Model, state: State, row: int) -> bool:
    return bool(state.has_fallen[row])


REWARDS = {
    "velocity": (velocity, 2.0),
    "velocity_error": (velocity_error, -1.0),
    "yaw": (yaw, 1.0),
    "yaw_error": (yaw_error, -0.4),
    "gait": (gait, 3.0),
    "pattern": (pattern, 0.0),
    "pose": (pose, 0.5),
    "height": (height, -10.0),
    "tilt": (tilt, -3.0),
    "bounce": (bounce, -0.5),
    "wobble": (wobble, -0.05),
    "slip": (slip, -0.6),
    "action_change": (action_change, -0.01),
    "effort": (effort, -1.0),
    "power": (power, 0.0),
    "collision": (collision, -0.5),
    "fall": (fall, -30.0),  # or a novice, whose steps earn less than nothing, learns to fall
}
TERMINATIONS = {"fall": fall}
