"""The dynamics models, which move the controlled cars.

Below, v is the speed, θ the heading, Δt the time step, and d = (v + v') Δt / 2 its distance.
"""

import math

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import Pose, magnitude, pose_at, relative_pose, rotate_into
from worldbatch.drive.stages.logs import find_entry, frame_of, logged_ground_z
from worldbatch.drive.tables import Model, State
from worldbatch.jit import simd, trig
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

FASTEST_REVERSE = f32(-5)  # m/s
FASTEST = f32(100)  # m/s
# Limits of the jerk model.
HARDEST_BRAKING = f32(-6)  # m/s²
HARDEST_ACCELERATION = f32(4)  # m/s²
HARDEST_TURN = f32(5)  # m/s²
TIGHTEST_CURVE = f32(0.3)  # 1/m
_ROUNDING = f32(1e-3)  # what may be left of a steady log, or of controls that cancel


@stage
def control(model: Model, state: State, row: int, which: int) -> Vec:
    """Return one number of a row's action, in its own unit."""
    given = state.action[row, which]
    if model.continuous:
        return given * model.action_ranges[which]
    return model.action_grids[which, max(int(given), 0)]


@stage
def leftward_control(model: Model, state: State, row: int, which: int) -> Vec:
    return control(model, state, row, which) * state.mirror_sign[model.world[row]]


@stage
def _note_motion(model: Model, state: State, row: int, turn: Vec, speed: Vec) -> None:
    acceleration = (speed - state.speed[row]) * model.step_rate
    sideways = speed * turn * model.step_rate
    state.jerk[row] = (acceleration - state.acceleration[row]) * model.step_rate
    state.sideways_jerk[row] = (sideways - state.sideways[row]) * model.step_rate
    state.acceleration[row] = acceleration
    state.sideways[row] = sideways
    state.yaw_rate[row] = turn * model.step_rate
    state.speed[row] = speed


@stage
def move(
    model: Model, state: State, row: int, ahead: Vec, aside: Vec, turn: Vec, speed: Vec
) -> None:
    """Move a car within its own frame, and give it a new speed."""
    cos = state.cos[row]
    sin = state.sin[row]
    heading = trig.wrap_angle(state.heading[row] + turn)
    moved_x = ahead * cos - aside * sin
    moved_y = ahead * sin + aside * cos
    state.x[row] += moved_x
    state.y[row] += moved_y
    state.moved_x[row] = moved_x
    state.moved_y[row] = moved_y
    state.heading[row] = heading
    state.cos[row], state.sin[row] = trig.cos_sin(heading)
    _note_motion(model, state, row, turn, speed)


@stage
def _jump(model: Model, state: State, row: int, x: Vec, y: Vec, heading: Vec, speed: Vec) -> None:
    state.moved_x[row] = x - state.x[row]
    state.moved_y[row] = y - state.y[row]
    _note_motion(model, state, row, trig.wrap_angle(heading - state.heading[row]), speed)
    state.x[row] = x
    state.y[row] = y
    state.heading[row] = heading
    state.cos[row], state.sin[row] = trig.cos_sin(heading)


@stage
def _accelerate(model: Model, state: State, row: int) -> tuple[Vec, Vec]:
    """Return the speed after the step, and the distance that it covers."""
    before = state.speed[row]
    after = simd.clip(
        before + control(model, state, row, 0) * model.time_step, FASTEST_REVERSE, FASTEST
    )
    return after, (before + after) * f32(0.5) * model.time_step


@stage
def wheelbase(model: Model, state: State, row: int) -> Vec:
    return state.length[row] / model.collision_scale


@stage
def slip_of(steering: Vec) -> tuple[Vec, Vec]:
    """Return the cosine and sine of the slip angle β, where tan β = tan δ / 2."""
    cos, sin = trig.cos_sin(steering)
    sin *= f32(0.5)
    per_length = f32(1) / magnitude(cos, sin)
    return cos * per_length, sin * per_length


@stage
def drive_bicycle(model: Model, state: State, row: int) -> None:
    """Advance the kinematic bicycle model about its centre (Kong et al., 2015).

    With acceleration a, steering angle δ, and the unscaled box's length L as the wheelbase:
    v' = v + a Δt, β = atan(tan δ / 2), p' = p + d (cos, sin)(θ + β), θ' = θ + 2 d sin β / L.
    """
    speed, travel = _accelerate(model, state, row)
    if model.continuous:
        slip_cos, slip_sin = slip_of(control(model, state, row, 1))
    else:
        choice = max(int(state.action[row, 1]), 0)
        slip_cos = model.slips[choice, 0]
        slip_sin = model.slips[choice, 1]
    ahead = travel * slip_cos
    aside = travel * slip_sin * state.mirror_sign[max(model.world[row], 0)]
    turn = f32(2) * aside * model.collision_scale / state.length[row]
    move(model, state, row, ahead, aside, turn, speed)


@stage
def drive_invertible(model: Model, state: State, row: int) -> None:
    """Advance a bicycle model steered by curvature κ, as in Waymax (Gulino et al., 2023).

    v' = v + a Δt, p' = p + d (cos, sin)(θ), θ' = θ + κ d.
    """
    speed, travel = _accelerate(model, state, row)
    move(model, state, row, travel, f32(0), travel * leftward_control(model, state, row, 1), speed)


@stage
def _through_zero(before: Vec, after: Vec) -> Vec:
    """Stop at zero on the way to the other sign, or a coarse grid would never hit it."""
    return f32(0) if before * after < 0 and abs(before) > _ROUNDING else after


@stage
def steering_speed(speed: Vec) -> Vec:
    """Return the squared speed that turns a sideways acceleration into a curvature."""
    return simd.maximum(speed * speed, f32(1))


@stage
def drive_jerk(model: Model, state: State, row: int) -> None:
    """Integrate longitudinal and lateral jerk j, and follow the arc that results.

    a' = a + j Δt for each, v' = v + (a + a') Δt / 2, and the curvature is a'_lateral / v'².
    """
    before = state.speed[row]
    last_ahead = state.commanded_acceleration[row]
    last_aside = state.commanded_sideways[row]
    ahead = _through_zero(last_ahead, last_ahead + control(model, state, row, 0) * model.time_step)
    ahead = simd.clip(ahead, HARDEST_BRAKING, HARDEST_ACCELERATION)
    after = _through_zero(before, before + (last_ahead + ahead) * f32(0.5) * model.time_step)
    after = simd.clip(after, FASTEST_REVERSE, FASTEST)
    tightest = simd.minimum(HARDEST_TURN, TIGHTEST_CURVE * steering_speed(after))
    aside = _through_zero(
        last_aside, last_aside + leftward_control(model, state, row, 1) * model.time_step
    )
    aside = simd.clip(aside, -tightest, tightest)
    state.commanded_acceleration[row] = ahead
    state.commanded_sideways[row] = aside

    travel = (before + after) * f32(0.5) * model.time_step
    turn = travel * aside / steering_speed(after)
    cos, sin = trig.cos_sin(turn * f32(0.5))
    move(model, state, row, travel * cos, travel * sin, turn, after)


COMMANDED = (
    Feature("acceleration", "4 m/s²", "that the jerks so far add up to"),
    Feature("sideways", "4 m/s²", "the same, to the left"),
)


@stage
def observe_commanded(model: Model, state: State, row: int, out: Floats) -> None:
    out[0] = state.commanded_acceleration[row] * f32(1 / 4)
    out[1] = state.commanded_sideways[row] * f32(1 / 4) * state.mirror_sign[model.world[row]]


@stage
def drive_delta(model: Model, state: State, row: int) -> None:
    """Displace a car by (dx, dy, dyaw) in its own frame."""
    ahead = control(model, state, row, 0)
    aside = leftward_control(model, state, row, 1)
    move(
        model,
        state,
        row,
        ahead,
        aside,
        leftward_control(model, state, row, 2),
        ahead * model.step_rate,
    )


@stage
def drive_state(model: Model, state: State, row: int) -> None:
    """Take the pose and the speed that the action gives, in the dataset's frame."""
    origin = pose_at(model.origin, state.scene[model.world[row]])
    action = state.action
    cos, sin = trig.cos_sin(trig.wrap_angle(action[row, 2]))
    x, y, cos, sin = relative_pose(origin, Pose(action[row, 0], action[row, 1], cos, sin))
    _jump(model, state, row, x, y, f32(math.atan2(sin, cos)), action[row, 3])


@stage
def follow_log(model: Model, state: State, row: int) -> None:
    """Replay a row's log, whatever its action."""
    world = model.world[row]
    entry = find_entry(model, state.scene[world], frame_of(state, world), state.object_index[row])
    after_gap = state.unseen[row]
    state.unseen[row] = entry < 0
    if entry >= 0:
        pose = pose_at(model.log_poses, entry)
        speed = rotate_into(
            pose, model.log_velocities[entry, 0], model.log_velocities[entry, 1]
        ).ahead
        _jump(model, state, row, pose.x, pose.y, f32(math.atan2(pose.sin, pose.cos)), speed)
        state.ground_z[row] = logged_ground_z(model, entry)
        if after_gap:  # nobody knows which way the car went
            state.moved_x[row] = state.moved_y[row] = state.signal_clearance[row] = 0
            state.yaw_rate[row] = 0
