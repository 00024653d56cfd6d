"""The values with which every world's settings start."""

import numpy as np

from worldbatch.rigid.io.actuators import parameter_settings
from worldbatch.rigid.io.source import Fields, MjModel, is_disabled
from worldbatch.rigid.settings import OPTIONS, SETTINGS

# The settings that are zero under these of MuJoCo's flags. With neither springs nor dampers, it
# drops all passive forces.
_SWITCHED_OFF = {
    ("gravity",): ("gravity",),
    ("spring",): ("jnt_stiffness", "tendon_stiffness"),
    ("damper",): ("dof_damping", "tendon_damping"),
    ("spring", "damper"): ("density", "viscosity", "body_gravcomp"),
}


def world_settings(mj: MjModel) -> Fields:
    """Return the settings, and those of the derived ones that MuJoCo has compiled."""
    settings = {
        name: np.array([getattr(mj.opt, name)]) if name in OPTIONS else getattr(mj, name)
        for name in SETTINGS
    }
    for flags, names in _SWITCHED_OFF.items():
        if all(is_disabled(mj, flag) for flag in flags):
            settings |= {name: np.zeros_like(settings[name]) for name in names}
    return (
        settings
        | parameter_settings(mj)
        | {
            "body_invweight0": mj.body_invweight0,
            "trn_invweight0": np.concatenate([mj.dof_invweight0, mj.tendon_invweight0]),
            "tendon_length0": mj.tendon_length0,
            "actuator_acc0": mj.actuator_acc0,
            "condition_growth": np.ones(1),
        }
    )
