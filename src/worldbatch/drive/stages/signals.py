"""Traffic lights and stop signs: what they show, and how a car sees them."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.core.layout import Feature
from worldbatch.drive.geometry import pose_at, relative_pose
from worldbatch.drive.scene.signals import LightColour, SignalKind
from worldbatch.drive.stages.boxes import pose_of
from worldbatch.drive.stages.roads import is_on_visible_level
from worldbatch.drive.tables import FAR, FRAME_MICROSECONDS, NOISE_OFFSETS, LightMode, Model, State
from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import Floats

# A phase of a cycle, in steps of 0.1 s. It ends with red for everyone, while the junction clears.
GREEN_STEPS = 80
AMBER_STEPS = 30
PHASE_STEPS = 130
_JUNCTION_SHIFT = 173  # steps between the cycles of one junction and the next
LINE_REACH = f32(3.5)  # metres to either side within which the nearest stop line rules
HALT_SPEED = f32(0.5)  # m/s
HALT_ZONE = f32(8)  # metres before a stop sign in which a halt counts
LEEWAY = f32(1e-3)  # metres; or rounding would decide for a nose that is exactly on the line
RULED_WAY = f32(0.5)  # the cosine from which a line rules a car's direction


@stage
def cycle_time(model: Model, state: State, world: int, at: int) -> tuple[int, int]:
    """Return how many phases a light's junction has been through, and the steps of this one."""
    frames = int(state.clock[world]) * model.step_microseconds // FRAME_MICROSECONDS
    shift = state.cycle_start[world] + model.signal_cycles[at, 0] * _JUNCTION_SHIFT
    phase, time = divmod(frames + shift, PHASE_STEPS)
    return phase, time


@stage
def colour_of(model: Model, state: State, world: int, signal: int) -> int:
    """Return what a stop line of a world's scene shows. A stop sign is dark."""
    scene = state.scene[world]
    clock = int(state.clock[world])
    at = model.first_signal[scene] + signal
    if model.light_mode == LightMode.OFF or model.signal_kinds[at] == SignalKind.STOP_SIGN:
        return LightColour.DARK.value
    if not (state.cycles[world] or model.signal_kinds[at] == SignalKind.CYCLED_LIGHT):
        if model.signal_kinds[at] == SignalKind.PLANNED_LIGHT:
            return LightColour.DARK.value
        frame = state.start_frame[world] + clock
        last = model.last_frame[scene] - 1
        entry = model.first_colour[scene] + min(frame, last) * model.signal_count[scene]
        logged = int(model.logged_colours[entry + signal])
        # A cycle takes over from the log, and nobody gets red without a warning.
        if frame <= last + AMBER_STEPS:
            return (
                LightColour.AMBER.value if logged == LightColour.GREEN and frame > last else logged
            )
    draw = (state.cycle_start[world] + model.signal_cycles[at, 0] * _JUNCTION_SHIFT) % NOISE_OFFSETS
    if model.dark_lights > 0 and model.noise[draw] < model.dark_lights:
        return LightColour.DARK.value
    own_phase = model.signal_cycles[at, 1]
    phase_count = model.signal_cycles[at, 2]
    phase, time = cycle_time(model, state, world, at)
    if phase % phase_count != own_phase or time >= GREEN_STEPS + AMBER_STEPS:
        return LightColour.RED.value
    return LightColour.GREEN.value if time < GREEN_STEPS else LightColour.AMBER.value


@stage
def is_stop_sign(model: Model, scene: int, signal: int) -> bool:
    kind = model.signal_kinds[model.first_signal[scene] + signal]
    return bool(kind == SignalKind.STOP_SIGN and model.light_mode != LightMode.OFF)


@stage
def approach(model: Model, state: State, row: int, at: int) -> tuple[Vec, Vec, bool]:
    """Return how far a car's nose is before a line, how far beside it, and if the line rules it."""
    line = pose_at(model.signal_poses, at)
    along, beside, facing, _ = relative_pose(line, pose_of(state, row))
    rules = facing > RULED_WAY
    if model.is_layered[state.scene[model.world[row]]]:
        rules &= is_on_visible_level(model.signal_ground_z[at] - state.ground_z[row], along * along)
    return LEEWAY - along - state.length[row] * f32(0.5), beside, rules


SIGNAL = (
    Feature("x", "50 m", "how far ahead the stop line's middle lies"),
    Feature("y", "50 m", "how far to the left"),
    Feature("cos", "", "of its traffic's direction less the car's heading"),
    Feature("sin", "", "of the same"),
    Feature("red", "", "1 if it shows red"),
    Feature("amber", "", "1 if it shows amber"),
    Feature("green", "", "1 if it shows green"),
    Feature("stop_sign", "", "1 for a stop sign"),
    Feature("own", "", "w = 1 / (1 + (o / h)⁴), o metres beside its lane; h = 2 + gap / 10"),
    Feature("red_closeness", "", "w 8 / (gap + 4) if red, with gap the metres from the nose"),
    Feature("red_braking", "4 m/s²", "w times what stops the car 1 m before it, up to 8, if red"),
    Feature("amber_braking", "4 m/s²", "the same, if amber"),
    Feature("sign_braking", "4 m/s²", "the same for a stop sign, until the car has halted"),
)


@stage
def stopping_demand(state: State, row: int, gap: Vec, beside: Vec) -> tuple[Vec, Vec]:
    """Return how surely a line is the car's own, and the braking that stops it just before."""
    offset = beside / (f32(2) + gap * f32(0.1))
    speed = simd.maximum(state.speed[row], f32(0))
    braking = speed * speed / (f32(2) * simd.maximum(gap - f32(1), f32(0.1)))
    return f32(1) / (f32(1) + offset * offset * offset * offset), simd.minimum(braking, f32(8))


@stage
def must_halt(model: Model, state: State, row: int, signal: int, gap: Vec) -> bool:
    is_sign = is_stop_sign(model, state.scene[model.world[row]], signal)
    return bool(is_sign and state.since_halt[row] + gap > HALT_ZONE)


@stage
def _write_signal(model: Model, state: State, row: int, signal: int, out: Floats) -> None:
    world = model.world[row]
    scene = state.scene[world]
    mirror_sign = state.mirror_sign[world]
    at = model.first_signal[scene] + signal
    x, y, cos, sin = relative_pose(pose_of(state, row), pose_at(model.signal_poses, at))
    gap, beside, _ = approach(model, state, row, at)
    own, braking = stopping_demand(state, row, gap, beside)
    braking *= own * f32(1 / 4)
    colour = colour_of(model, state, world, signal)
    sign = is_stop_sign(model, scene, signal)
    red = f32(colour == LightColour.RED)
    amber = f32(colour == LightColour.AMBER)
    features = (
        x * f32(1 / 50),
        y * mirror_sign * f32(1 / 50),
        cos,
        sin * mirror_sign,
        red,
        amber,
        f32(colour == LightColour.GREEN),
        f32(sign),
        own,
        red * own * f32(8) / (gap + f32(4)),
        red * braking,
        amber * braking,
        f32(must_halt(model, state, row, signal, gap)) * braking,
    )
    for feature in range(len(features)):
        out[feature * model.signal_slots] = features[feature]


class _RankedLine(NamedTuple):
    rank: Vec
    signal: int  # or -1 for none


@stage
def _next_line(model: Model, state: State, row: int, last: _RankedLine) -> _RankedLine:
    """Return the stop line that follows `last`.

    Lines ahead that rule the car's direction are ranked by distance, those of its own lane first.
    """
    world = model.world[row]
    best_rank = FAR
    best = -1
    scene = state.scene[world]
    for signal in range(model.signal_count[scene]):
        gap, beside, rules = approach(model, state, row, model.first_signal[scene] + signal)
        if rules and gap >= 0 and gap * gap + beside * beside <= model.radius * model.radius:
            rank = gap + f32(5) * abs(beside)
            follows = rank > last.rank or (rank == last.rank and signal > last.signal)
            if follows and rank < best_rank and _shows(model, state, world, signal):
                best_rank = rank
                best = signal
    return _RankedLine(best_rank, best)


@stage
def observe_signals(model: Model, state: State, row: int, out: Floats) -> None:
    for column in range(len(out)):
        out[column] = 0
    line = _RankedLine(f32(-1), -1)
    for slot in range(model.signal_slots):
        line = _next_line(model, state, row, line)
        if line.signal < 0:
            return
        _write_signal(model, state, row, line.signal, out[slot:])


@stage
def line_ahead(model: Model, state: State, row: int) -> tuple[int, Vec, Vec]:
    """Return the next stop line or -1, the gap to it, and how far beside it the car is."""
    signal = _next_line(model, state, row, _RankedLine(f32(-1), -1)).signal
    if signal < 0:
        return -1, f32(0), f32(0)
    at = model.first_signal[state.scene[model.world[row]]] + signal
    gap, beside, _ = approach(model, state, row, at)
    return signal, gap, beside


@stage
def faces_red(model: Model, state: State, row: int) -> bool:
    """Tell whether the next line is that of the car's own lane, and shows red."""
    signal, _, beside = line_ahead(model, state, row)
    if signal < 0 or abs(beside) >= LINE_REACH:
        return False
    return colour_of(model, state, model.world[row], signal) == LightColour.RED


@stage
def _shows(model: Model, state: State, world: int, signal: int) -> bool:
    sign = is_stop_sign(model, state.scene[world], signal)
    return sign or colour_of(model, state, world, signal) != LightColour.DARK
