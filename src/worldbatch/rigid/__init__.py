"""Rigid bodies: many worlds of one MJCF model, and tasks on any such model."""

from worldbatch.rigid.engine import Contacts, Hits, Images, Jacobian
from worldbatch.rigid.simulation import Simulation
from worldbatch.rigid.task.env import Task
from worldbatch.rigid.task.observations import Observation
from worldbatch.rigid.task.options import TaskOptions
from worldbatch.rigid.task.parameters import Actuator, Body, Geom, Joint, Sensor, Site, Tendon
from worldbatch.rigid.task.physics import OUTPUTS
from worldbatch.rigid.task.scene import Scene
from worldbatch.rigid.task.tables import Model, State
from worldbatch.rigid.task.terrain import ground_height
from worldbatch.rigid.task.vectors import distance, quat, squared_norm, vec3

__all__ = [
    "OUTPUTS",
    "Actuator",
    "Body",
    "Contacts",
    "Geom",
    "Hits",
    "Images",
    "Jacobian",
    "Joint",
    "Model",
    "Observation",
    "Scene",
    "Sensor",
    "Simulation",
    "Site",
    "State",
    "Task",
    "TaskOptions",
    "Tendon",
    "distance",
    "ground_height",
    "quat",
    "squared_norm",
    "vec3",
]
