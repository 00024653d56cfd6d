"""The order of the stages."""

from collections.abc import Sequence
from typing import NamedTuple

from worldbatch.jit.stage import Launch, Stage, per_block
from worldbatch.rigid.collision.culling import find_candidates
from worldbatch.rigid.collision.narrow import find_contacts
from worldbatch.rigid.collision.rays import cast_rays
from worldbatch.rigid.model.bodies import integrator
from worldbatch.rigid.model.sensors import has_sensors
from worldbatch.rigid.model.source import MjModel
from worldbatch.rigid.stages import (
    articulated,
    fluid,
    forces,
    inertia,
    integrators,
    kinematics,
    reports,
    sensors,
)
from worldbatch.rigid.stages.articulated_euler import take_articulated_step
from worldbatch.rigid.stages.articulated_solver import line_up_body_contacts, solve_articulated
from worldbatch.rigid.stages.constants import set_const
from worldbatch.rigid.stages.contacts import line_up_contacts
from worldbatch.rigid.stages.matrices import find_pattern
from worldbatch.rigid.stages.restarts import check_state, screen_inputs
from worldbatch.rigid.stages.rows import prepare_rows
from worldbatch.rigid.stages.solver import solve_constraints
from worldbatch.runtime.runner import Programs

REPORT = (reports.report_poses, reports.report_forces)
SENSE = (
    sensors.accelerate_bodies,
    sensors.load_bodies,
    sensors.read_sensors,
    sensors.read_touch_and_range,
)
COLLIDE = (find_candidates, find_contacts)
CAST = (kinematics.place_bodies, cast_rays)


class Solver(NamedTuple):
    """The stages that find the acceleration, and those of a step by each kind of Euler's method."""

    accelerate: tuple[Stage, ...]
    euler: tuple[Stage, ...]
    implicitfast: tuple[Stage, ...]

    @property
    def rk4(self) -> tuple[Stage, ...]:
        take_stage = integrators.take_runge_kutta_stage
        return (take_stage, *(*self.accelerate, take_stage) * 3)


WITH_MATRIX = Solver(
    accelerate=(
        kinematics.place_bodies,
        kinematics.find_motions,
        inertia.weigh_bodies,
        forces.move_bodies,
        fluid.drag_bodies,
        forces.sum_forces,
        prepare_rows,
        *COLLIDE,
        line_up_contacts,
        find_pattern,
        solve_constraints,
    ),
    euler=(integrators.add_damping_slopes, integrators.take_euler_step),
    implicitfast=(
        integrators.add_damping_slopes,
        fluid.add_drag_slopes,
        integrators.steady_lone_bodies,
        integrators.take_euler_step,
    ),
)
ARTICULATED = Solver(
    accelerate=(
        kinematics.place_bodies,
        kinematics.find_motions,
        inertia.find_inertias,
        forces.move_bodies,
        articulated.find_com_frames,
        articulated.find_com_bias,
        fluid.drag_bodies,
        forces.sum_forces,
        prepare_rows,
        *COLLIDE,
        line_up_body_contacts,
        solve_articulated,
    ),
    euler=(take_articulated_step,),
    implicitfast=(take_articulated_step,),
)


def launches(stages: Sequence[Stage]) -> list[Launch]:
    return [per_block(stage) for stage in stages]


def programs(mj: MjModel, solver: Solver) -> Programs:
    """Return a model's programs for one solver."""
    report = (*REPORT, *(SENSE if has_sensors(mj) else ()))
    integrate = getattr(solver, integrator(mj))
    return {
        "forward": launches((*solver.accelerate, *report)),
        "substep": launches((check_state, *solver.accelerate, *integrate)),
        "step": launches((check_state, *solver.accelerate, *report, *integrate)),
    }


# `all` is never run: with it, no later model waits to compile unless it is articulated.
SHARED: Programs = {
    "set_const": launches([set_const, screen_inputs]),
    "rays": launches(CAST),
    "all": launches([*SENSE, *WITH_MATRIX.implicitfast, *WITH_MATRIX.rk4[:1]]),
}
