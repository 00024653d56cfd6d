"""Multi-agent driving on logged scenes: `worldbatch.make("drive")`."""

from worldbatch.drive.conversion import convert
from worldbatch.drive.drawing import scene_png
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.imitation import demonstrations
from worldbatch.drive.loading import load_scenes
from worldbatch.drive.neighbours import Lane, Neighbour, lane, neighbour, neighbour_count
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.readout import Agents, StopLines
from worldbatch.drive.scene import ObjectType, Scene
from worldbatch.drive.scene.roads import Light, LightState, Road, RoadType
from worldbatch.drive.tables import Model, State
from worldbatch.drive.towns import generate_closed_towns, generate_towns

Scene._repr_png_ = scene_png

__all__ = [
    "Agents",
    "DriveEnv",
    "DriveOptions",
    "Lane",
    "Light",
    "LightState",
    "Model",
    "Neighbour",
    "ObjectType",
    "Road",
    "RoadType",
    "Scene",
    "State",
    "StopLines",
    "convert",
    "demonstrations",
    "generate_closed_towns",
    "generate_towns",
    "lane",
    "load_scenes",
    "neighbour",
    "neighbour_count",
]
