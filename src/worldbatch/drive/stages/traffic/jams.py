"""Finds the cars that will not get any further, which then leave to come back elsewhere."""

from numpy import float32 as f32

from worldbatch.drive.stages.bodies import logged_rows
from worldbatch.drive.stages.logs import frame_of
from worldbatch.drive.stages.traffic.paths import distance_to, last_index
from worldbatch.drive.stages.traffic.slots import first_slot, is_driven
from worldbatch.drive.tables import DRIVING, PARKS, Model, State
from worldbatch.jit.stage import stage

STUCK_STEPS = 600  # of standing for any reason; no cycled light is red for so long
HOPELESS_STEPS = 100  # of standing in a gridlock, or behind something that will never move
_STANDING = f32(0.2)  # m/s
_FOR_GOOD = -2  # in `waits_for`
_LONGEST_RING = 32  # cars


@stage
def _is_parked(state: State, slot: int) -> bool:
    left = distance_to(state, slot, last_index(state, slot))
    return bool(state.path_sources[slot] == PARKS and left < f32(2))


@stage
def note_wait(model: Model, state: State, world: int, slot: int, leader: int) -> None:
    """Note whom a car waits for: the body `leader` if there is one, or whom it gives way to."""
    stands = state.traffic_speeds[slot] < _STANDING and not _is_parked(state, slot)
    state.idle_steps[slot] = state.idle_steps[slot] + 1 if stands else 0
    state.yielding_steps[slot] += state.yields_to[slot] >= 0
    state.waits_for[slot] = state.yields_to[slot]
    if stands and leader >= 0:
        state.waits_for[slot] = _obstacle(model, state, world, state.owners[leader])


@stage
def _obstacle(model: Model, state: State, world: int, owner: int) -> int:
    scene = state.scene[world]
    slot = first_slot(model, world) + owner
    if is_driven(model, state, world, owner):
        return _FOR_GOOD if _is_parked(state, slot) else slot
    if 0 <= owner < model.object_count[scene] and frame_of(state, world) > model.last_frame[scene]:
        replays = model.seats[model.first_object[scene] + owner] >= logged_rows(model, state, world)
        return _FOR_GOOD if replays else -1
    return -1


@stage
def is_stuck(state: State, slot: int) -> bool:
    """Of cars that wait for each other in a ring, only the one that has stood longest is stuck."""
    idle = state.idle_steps[slot]
    other = state.waits_for[slot]
    if idle < HOPELESS_STEPS:
        return False
    if idle >= STUCK_STEPS or other == _FOR_GOOD:
        return True
    for _ in range(_LONGEST_RING):
        if other < 0 or other == slot or state.traffic_modes[other] != DRIVING:
            break
        if not HOPELESS_STEPS // 4 <= state.idle_steps[other] <= idle:
            break
        other = state.waits_for[other]
    return bool(other == slot)
