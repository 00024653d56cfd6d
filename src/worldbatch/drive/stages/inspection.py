"""What `agents()` and `stop_lines()` need beyond the state. No step runs these."""

from worldbatch.drive.geometry import record, scaled
from worldbatch.drive.stages.bodies import first_body, logged_rows, row_of_body
from worldbatch.drive.stages.collision import touches_body, touches_edge
from worldbatch.drive.stages.ground import ground_level
from worldbatch.drive.stages.signals import colour_of
from worldbatch.drive.stages.traffic.slots import is_driven
from worldbatch.drive.tables import VEHICLE, Model, State
from worldbatch.jit.stage import stage


@stage
def inspect_world(model: Model, state: State, world: int) -> None:
    """Judge every body, replayed ones too, find the ground under it, and note every colour."""
    scene = state.scene[world]
    for place in range(state.body_count[world]):
        at = first_body(model, world) + place
        pose = record(state.poses, at)
        body = record(state.bodies, at)
        level = state.circles[3, at]
        keeps_to_road = True
        on_log = False
        if 0 <= state.owners[at] < model.object_count[scene]:
            index = model.first_object[scene] + state.owners[at]
            keeps_to_road = model.types[index] == VEHICLE
            on_log = model.seats[index] >= logged_rows(model, state, world)
            on_log |= model.seats[index] >= 0 and (model.follows_log or state.clock[world] == 0)
            on_log &= not is_driven(model, state, world, state.owners[at])
        state.body_collided[at] = touches_body(model, state, world, pose, body, level, place)
        row = row_of_body(model, state, world, at)
        # The step's own verdict on a row also knows of swept contact and of initial overlaps.
        if row >= 0 and (state.broadphase_hit[row] or state.initial_overlap[row]):
            state.body_collided[at] = state.broadphase_hit[row] and state.collided[row]
        body = scaled(body, model.edge_ratio)
        state.body_off_road[at] = keeps_to_road and touches_edge(model, scene, pose, body, level)
        if not on_log and model.has_heights[scene]:
            level = ground_level(model, scene, pose[0], pose[1], level)
        state.body_levels[at] = level
    for signal in range(model.signal_count[scene]):
        state.colours[world, signal] = colour_of(model, state, world, signal)
