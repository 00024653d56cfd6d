"""The physics step: its stages in order, grouped and named as in MuJoCo's `mj_forward`.

Each stage listed here is one launch. `Simulation` and the tasks both take their order from here.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from worldbatch.jit.stage import Launch, Stage, per_block, stage
from worldbatch.rigid.collision import driver, ray
from worldbatch.rigid.dynamics import (
    actuation,
    articulated,
    articulated_integrator,
    articulated_solver,
    constants,
    constraint,
    contacts,
    integrators,
    linalg,
    passive,
    sensors,
    smooth,
    solver,
    state,
)
from worldbatch.rigid.io.bodies import integrator
from worldbatch.rigid.io.sensors import has_sensors
from worldbatch.rigid.io.source import MjModel
from worldbatch.rigid.tables import Data, Model
from worldbatch.runtime.runner import Programs

Stages = tuple[Stage, ...]


@stage
def com_pos_and_transmission(model: Model, data: Data) -> None:
    """Run three short stages in one launch."""
    smooth.com_pos(model, data)
    smooth.joint_coordinates(model, data)
    smooth.transmission(model, data)


@stage
def smooth_force(model: Model, data: Data) -> None:
    """Sum qfrc_smooth = qfrc_applied - qfrc_bias + qfrc_passive + qfrc_actuator.

    No `qacc_smooth` follows from it, since the solvers start from `qacc_warmstart`.
    """
    passive.fluid_forces(model, data)
    smooth.rne(model, data)
    passive.passive(model, data)
    for dof in range(len(data.qvel)):
        data.qfrc_smooth[dof] += data.qfrc_actuator[dof]


COLLISION = (driver.broadphase, driver.narrowphase)
POSES = (smooth.kinematics, sensors.report_poses)
SENSORS = (
    sensors.update_cacc,
    sensors.rne_postconstraint,
    sensors.read_sensors,
    sensors.read_touch_and_range,
)


class Pipeline(NamedTuple):
    """The stages of one solver.

    Constraints are made in `solve`, and not in `fwd_position`, since each gets its reference
    acceleration at once, and that needs the velocities.
    """

    fwd_position: Stages
    fwd_velocity: Stages
    fwd_actuation: Stages
    fwd_acceleration: Stages
    solve: Stages
    euler: Stages
    implicitfast: Stages

    @property
    def forward(self) -> Stages:
        """Forward dynamics: from the state and the controls to the acceleration."""
        return (
            *self.fwd_position,
            *self.fwd_velocity,
            *self.fwd_actuation,
            *self.fwd_acceleration,
            *self.solve,
        )

    @property
    def rk4(self) -> Stages:
        return (integrators.rk4_stage, *(*self.forward, integrators.rk4_stage) * 3)

    def step(self, mj: MjModel, outputs: Sequence[Stage] = ()) -> Stages:
        """Return one time step by the model's integrator. `outputs` run before the state moves."""
        integrate = {"euler": self.euler, "implicitfast": self.implicitfast, "rk4": self.rk4}
        return (*self.forward, *outputs, *integrate[integrator(mj)])


WITH_MATRIX = Pipeline(
    fwd_position=(smooth.kinematics, com_pos_and_transmission, smooth.crb, *COLLISION),
    fwd_velocity=(smooth.com_vel,),
    fwd_actuation=(actuation.actuation,),
    fwd_acceleration=(smooth_force,),
    solve=(
        constraint.make_constraint,
        contacts.make_contact_constraint,
        linalg.symbolic_factor,
        solver.solve_newton,
    ),
    euler=(integrators.deriv_smooth_vel, integrators.euler),
    implicitfast=(
        integrators.deriv_smooth_vel,
        passive.deriv_fluid_vel,
        integrators.implicit_gyroscopic,
        integrators.euler,
    ),
)
ARTICULATED = Pipeline(
    fwd_position=(
        smooth.kinematics,
        com_pos_and_transmission,
        smooth.composite_inertia,
        articulated.com_frames,
        *COLLISION,
    ),
    fwd_velocity=(smooth.com_vel, articulated.com_bias),
    fwd_actuation=(actuation.actuation,),
    fwd_acceleration=(smooth_force,),
    solve=(
        constraint.make_constraint,
        articulated_solver.make_articulated_contact_constraint,
        articulated_solver.solve_articulated,
    ),
    euler=(articulated_integrator.articulated_euler,),
    implicitfast=(articulated_integrator.articulated_euler,),
)


def sensor_stages(mj: MjModel) -> Stages:
    """Return the stages that write `sensordata` after `report_forces`, if the model has sensors."""
    return SENSORS if has_sensors(mj) else ()


def launches(stages: Iterable[Stage]) -> list[Launch]:
    return [per_block(each) for each in stages]


def programs(mj: MjModel, pipeline: Pipeline) -> Programs:
    """Return a `Simulation`'s programs for one solver. A `substep` writes no outputs."""
    outputs = (sensors.report_poses, sensors.report_forces, *sensor_stages(mj))
    return {
        "forward": launches((*pipeline.forward, *outputs)),
        "substep": launches((state.check_state, *pipeline.step(mj))),
        "step": launches((state.check_state, *pipeline.step(mj, outputs))),
    }


SHARED: Programs = {
    "set_const": launches([constants.set_const, state.screen_inputs]),
    "rays": launches([smooth.kinematics, ray.cast_rays]),
    # Never run. It lists the remaining kernels of `WITH_MATRIX` only to warm the cache.
    "all": launches([*SENSORS, *WITH_MATRIX.implicitfast, integrators.rk4_stage]),
}
