"""The physics step: its stages in order, grouped and named as in MuJoCo's `mj_forward`.

Each stage listed here is one launch, and a model gets only those that it needs. `Simulation` and
the tasks both take their order from here.

To add a feature, declare it, read it from the `MjModel` in `io`, and compute it:

    sensor      a `SensorType` with its MJCF name, `io.sensors`, and its family's stage in `sensors`
    constraint  a `ConstraintType` with `efc_*` fields, `io.constraints`, and `make_constraint`
    actuator    fields in `tables`, `io.actuators`, and `actuation`, which also writes the
                derivative that `implicitfast` needs
    geom        a `GeomType`, `io.geoms`, its `support` and `find_low_points` in `collision`, and
                `rendering.shapes`
    setting     a line in `settings`, which is filled by its name
    output      an entry of `ON_DEMAND` with its field, and a stage in `outputs`

`io.support` refuses a type of constraint, actuator or geom until it is listed there.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from worldbatch.jit.stage import Launch, Stage, per_block, stage
from worldbatch.rigid import calls, outputs
from worldbatch.rigid.collision import broadphase, driver
from worldbatch.rigid.dynamics import (
    actuation,
    articulated,
    articulated_integrator,
    articulated_solver,
    constants,
    constraint,
    contacts,
    ellipsoid_fluid,
    fluid,
    implicit,
    integrators,
    linalg,
    muscles,
    noslip,
    passive,
    smooth,
    solver,
    state,
    tendons,
    transmission,
    welds,
)
from worldbatch.rigid.io.bodies import integrator
from worldbatch.rigid.io.compiled import Asked, CompiledModel
from worldbatch.rigid.io.source import is_disabled
from worldbatch.rigid.rendering.bvh import refit
from worldbatch.rigid.sensors import contacts as contact_sensors
from worldbatch.rigid.sensors import forces, geometry, motion
from worldbatch.rigid.settings import SOURCES
from worldbatch.rigid.tables import ON_DEMAND, Data, Model
from worldbatch.rigid.types import SensorType

Stages = list[Stage]

COLLISION = (broadphase.broadphase, driver.narrowphase)
_NEED_QACC = (
    SensorType.ACCELEROMETER,
    SensorType.FRAMELINACC,
    SensorType.FRAMEANGACC,
    SensorType.FORCE,
    SensorType.TORQUE,
)
_READERS: dict[Stage, Iterable[SensorType]] = {
    motion.read_motion: motion.SENSORS,
    forces.read_limits_and_energy: forces.SENSORS,
    refit: [SensorType.RANGEFINDER],
    geometry.read_ranges: [SensorType.RANGEFINDER],
    geometry.read_places: [SensorType.INSIDESITE, SensorType.CAMPROJECTION],
    geometry.read_distances: geometry.DISTANCE_SENSORS,
    contact_sensors.read_touch: [SensorType.TOUCH],
    contact_sensors.read_contacts: [SensorType.CONTACT],
}


@stage
def com_pos_and_transmission(model: Model, data: Data) -> None:
    smooth.com_pos(model, data)
    transmission.fixed_transmissions(model, data)


@stage
def com_vel_and_transmission(model: Model, data: Data) -> None:
    smooth.com_vel(model, data)
    transmission.trn_velocities(model, data)


@stage
def smooth_force(model: Model, data: Data) -> None:
    """Sum qfrc_smooth = qfrc_applied - qfrc_bias + qfrc_passive + qfrc_actuator.

    No `qacc_smooth` follows from it, since the solvers start from `qacc_warmstart`.
    """
    smooth.rne(model, data)
    passive.passive(model, data)
    for dof in range(len(data.qvel)):
        data.qfrc_smooth[dof] += data.step_qfrc_actuator[dof]


def launches(stages: Iterable[Stage]) -> list[Launch]:
    """Launch each stage on the blocks that the call does not skip."""
    return [per_block(each, state.any_is_chosen) for each in stages]


def before_rays() -> list[Launch]:
    """Return what lets rays meet the geoms at the state as it is."""
    return launches([smooth.kinematics, refit])


def _if(condition: object, *stages: Stage) -> tuple[Stage, ...]:
    return stages if condition else ()


@dataclass(frozen=True)
class Pipeline:
    """The stages for one model and one solver, and for what has been asked for.

    Constraints are made in `solve`, and not in `fwd_position`, since each gets its reference
    acceleration at once, and that needs the velocities.
    """

    model: CompiledModel
    asked: Asked
    is_articulated: bool

    def forward(self) -> Stages:
        """Forward dynamics: from the state and the controls to the acceleration."""
        return [
            *self._fwd_position(),
            *self._fwd_velocity(),
            *self._fwd_actuation(),
            *self._fwd_acceleration(),
            *self._solve(),
        ]

    def step(self, *, reports: bool = False, senses: bool = False) -> Stages:
        """Return one time step by the model's integrator.

        As in MuJoCo, RK4 has its sensors from its first stage, and other outputs from its last.
        """
        if integrator(self.model.mj) != "rk4":
            written = self.report(senses=senses) if reports else []
            return [*self.forward(), *written, *self._euler()]
        sensed = [*self._forces(), *self._sensors()] if senses and self._sensors() else []
        advance = [*_if(self._has_activations, integrators.rk4_activations), integrators.rk4_stage]
        middle = [*self.forward(), *advance]
        last = [*self.forward(), *(self.report(senses=False) if reports else ()), *advance]
        return [*self.forward(), *sensed, *advance, *middle, *middle, *last]

    def report(self, *, senses: bool) -> Stages:
        """Return what writes the outputs after `forward`."""
        return [*self._forces(), *self._reports(), *(self._sensors() if senses else ())]

    def report_motion(self) -> Stages:
        """Return the least that computes and writes outputs, none of which depends on a force."""
        if self.asked.intersection(ON_DEMAND) <= outputs.POSES:
            return [smooth.kinematics, outputs.report_poses]
        centres = _if(self.asked & outputs.ABOUT_COM, smooth.composite_inertia)
        return [*self._kinematics(), *centres, com_vel_and_transmission, *self._reports()]

    def set_const(self) -> list[Launch]:
        """Return what brings the derived settings up to date, if any source may have changed."""
        if self.asked.isdisjoint(SOURCES):
            return []
        at_qpos0 = launches([*self._kinematics(), articulated.com_frames, constants.set_const])
        return [per_block(constants.begin_set_const), *at_qpos0, per_block(calls.choose_all)]

    @property
    def _has_activations(self) -> bool:
        return self.model.has("act_actuatorid") and self.model.fields["actuates"]

    @property
    def _has_ellipsoids(self) -> bool:
        return self.model.has("fluid_geoms") and self.model.is_immersed(self.asked)

    @property
    def _is_unsymmetric(self) -> bool:
        """Whether the matrix of the implicit step is."""
        name = integrator(self.model.mj)
        return name == "implicit" or (name == "implicitfast" and self._has_ellipsoids)

    def _kinematics(self) -> Stages:
        straight = self.model.fields["straight_segments"]
        return [
            smooth.kinematics,
            com_pos_and_transmission,
            *_if(straight, tendons.straight_segments),
            *_if(len(self.model.fields["segment_trn"]) > straight, tendons.wrapped_segments),
            *_if(self.model.has("spatial_actuators"), transmission.spatial_transmissions),
        ]

    def _fwd_position(self) -> Stages:
        model = self.model
        mass = [smooth.crb, *_if(model.has("armature_entry"), tendons.armature_mass)]
        sweeps = self.is_articulated or self._is_unsymmetric or model.mj.opt.noslip_iterations
        return [
            *self._kinematics(),
            *([smooth.composite_inertia] if self.is_articulated else mass),
            *_if(sweeps, articulated.com_frames),
            *_if(model.has("pair_geom"), *COLLISION),
            *_if(model.has("adhesion_actuators"), transmission.adhesion_transmissions),
        ]

    def _fwd_velocity(self) -> Stages:
        return [
            com_vel_and_transmission,
            *_if(self.is_articulated, articulated.com_bias),
            *_if(self.model.is_immersed(self.asked), fluid.fluid_forces),
            *_if(self._has_ellipsoids, ellipsoid_fluid.ellipsoid_forces),
        ]

    def _fwd_actuation(self) -> Stages:
        return [
            *_if(self._has_activations, actuation.activation_dynamics),
            *_if(self.model.has("muscles"), muscles.muscle_forces),
            actuation.actuation,
        ]

    def _fwd_acceleration(self) -> Stages:
        return [smooth_force, *_if(self.model.has("armature_entry"), tendons.armature_bias)]

    def _solve(self) -> Stages:
        by_matrix = [contacts.make_contact_constraint, linalg.symbolic_factor, solver.solve_newton]
        by_sweeps = [
            articulated_solver.make_articulated_contact_constraint,
            articulated_solver.solve_articulated,
        ]
        return [
            constraint.make_constraint,
            *_if(self.model.fields["directed_constraints"], welds.make_body_equalities),
            *(by_sweeps if self.is_articulated else by_matrix),
            *_if(self.model.mj.opt.noslip_iterations, noslip.solve_noslip),
        ]

    def _euler(self) -> Stages:
        is_fast = integrator(self.model.mj) == "implicitfast"
        stages = [*_if(self._has_activations, actuation.advance_activations)]
        if self._is_unsymmetric:
            slopes = _if(self._has_ellipsoids, ellipsoid_fluid.ellipsoid_slopes)
            return [*stages, *slopes, implicit.implicit_euler]
        if self.is_articulated:
            return [*stages, articulated_integrator.articulated_euler]
        return [
            *stages,
            integrators.deriv_smooth_vel,
            *_if(is_fast and self.model.is_immersed(self.asked), fluid.deriv_fluid_vel),
            *_if(is_fast and self.model.has("isolated_bodies"), integrators.implicit_gyroscopic),
            integrators.euler,
        ]

    def _reports(self) -> Stages:
        return [
            *_if(self.asked & outputs.POSES, outputs.report_poses),
            *_if(self.asked & outputs.IN_JOINT_SPACE, outputs.report_joint_space),
            *_if(self.asked & outputs.ABOUT_COM, outputs.report_about_com),
        ]

    def _forces(self) -> Stages:
        is_needed = self.model.needs_external_forces(self.asked)
        return [outputs.report_forces, *_if(is_needed, forces.external_forces)]

    def _sensors(self) -> Stages:
        senses = self.model.senses
        if not self.model.mj.nsensor or is_disabled(self.model.mj, "sensor"):
            return []
        return [
            *_if(senses(*_NEED_QACC), forces.update_cacc),
            *_if(senses(SensorType.FORCE, SensorType.TORQUE), forces.internal_forces),
            *(reader for reader, kinds in _READERS.items() if senses(*kinds)),
            motion.report_readings,
        ]
