"""The engine's tables joined with those of episodes, as the base of a task's own.

A row is a world. The engine's come last, so that its kernels serve `Simulation` and tasks alike.
"""

from typing import TYPE_CHECKING, Any

from worldbatch.core import episodes
from worldbatch.jit.tables import Bools, Floats, Ints, array
from worldbatch.rigid import tables as rigid


class Model(episodes.Model, rigid.Model):
    """A task's parameters and constants are added to these fields when its env is made."""

    period: float  # seconds in a step of the env
    substeps: int  # the decimation: time steps in a step of the env
    sensor_adr: Ints = array("sensors")
    interval_steps: Ints = array("intervals")

    home: Floats = array("nq")
    home_ctrl: Floats = array("nu")
    home_act: Floats = array("na")
    home_mocap: Floats = array("mocaps", 7)  # positions and orientations
    free_qpos: int  # of the robot's free joint, or -1
    free_dof: int

    # An action's target is ctrl_base + action_gain f(action), within target_range.
    driven_actuator: Ints = array("driven")
    action_base: Floats = array("driven")  # ctrl_base at a reset
    action_gain: Floats = array("driven")
    target_range: Floats = array("driven", 2)
    is_excitation: Bools = array("driven")  # whether f is a sigmoid, and not the identity
    accumulates: bool  # whether the target becomes the next step's ctrl_base

    # With muscle synergies, an action is the target of a joint.
    synergy_qpos: Ints = array("synergy_joints")
    synergy_dof: Ints = array("synergy_joints")
    synergy_weight: Floats = array("synergy_joints", 2, "driven")
    synergy_scale: float

    # For each part of the observation.
    part_first: Ints = array("own_parts")  # the first entry of the field that it shows
    part_scale: Floats = array("own_parts")
    part_clip: Floats = array("own_parts")
    part_noise: Floats = array("own_parts")

    ground: Floats = array("ground_points")  # heights, row after row along y
    ground_columns: int
    ground_rows: int
    ground_first: Floats = array(2)
    ground_cell: Floats = array(2)
    ground_centre: Floats = array(2)
    ground_half: Floats = array(2)  # beyond which a robot has left
    start_spot: Floats = array("terrain_levels", "spots", 2)
    start_spread: Floats = array(2)
    footprint: Floats = array("footprints", 2)  # from the robot at home, along the world's axes

    # Domain randomisation.
    max_delay: int  # substeps
    push: float
    push_chance: float  # in a step
    friction_range: Floats = array(2)
    gripping_geom: Ints = array("gripping")  # whose friction is drawn
    gripping_pair: Ints = array("gripping_pairs")
    weighed_body: Ints = array("weighed")  # whose mass is drawn
    weighed_mass: Floats = array("weighed")
    max_added_mass: Floats = array("weighed")
    gain_spread: float
    gain_columns: Ints = array("driven", 2)  # the run of the parameters below that a draw scales
    driven_gainprm: Floats = array("driven", "parameters")
    driven_biasprm: Floats = array("driven", "parameters")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class State(episodes.State, rigid.Data):
    applied_action: Floats = array("rows", "action_width")
    previous_action: Floats = array("rows", "action_width")
    ctrl_base: Floats = array("rows", "driven")  # what a position target or a delta is added to
    next_ctrl: Floats = array("rows", "driven")  # which takes over once the delay has passed
    excitation: Floats = array("rows", "driven", scratch=True)  # that synergies add up to
    substep: Ints = array("rows")
    delay: Ints = array("rows")  # action latency, in substeps
