"""Swing a pole up: worldbatch train --stages examples/cartpole.py --out runs/cartpole"""

import math

import mujoco

import worldbatch as wb
from worldbatch.rigid import Model, Observation, State

MODEL = """<mujoco><option timestep="0.01"/><default><geom contype="0"/></default><worldbody>
  <body pos="0 0 1"><joint name="slide" type="slide" axis="1 0 0" range="-2 2"/>
    <geom type="box" size="0.2 0.1 0.05" mass="1"/>
    <body><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 1" size="0.03" mass="0.1"/>
  </body></body></worldbody>
  <actuator><motor joint="slide" gear="10" ctrlrange="-1 1"/></actuator></mujoco>"""


@wb.stage
def hang(model: Model, state: State, row: int) -> None:
    state.qpos[row, 1] = math.pi + wb.random.between(state, row, -0.1, 0.1)


@wb.stage
def upright(model: Model, state: State, row: int) -> float:
    unrest: float = state.qpos[row, 0] ** 2 + 0.3 * state.qvel[row, 1] ** 2
    return (1 + math.cos(state.qpos[row, 1])) / (2 + unrest)


class Cartpole(wb.rigid.Task):
    default_model = mujoco.MjSpec.from_string(MODEL)
    on_reset = (hang,)
    observations = {
        "cart": Observation("qpos", 1),
        "pole": Observation("xmat", 3, first=2),
        "qvel": Observation("qvel", noise=0.01),
    }
    rewards = {"upright": (upright, 1.0)}


wb.register("cartpole", Cartpole)
