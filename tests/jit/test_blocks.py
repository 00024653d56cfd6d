"""Stages over blocks of worlds, compiled and as plain Python."""

from typing import NamedTuple

import numpy as np
import pytest

from worldbatch.jit import blocks, simd
from worldbatch.jit.lower_simd import WIDTH
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import StageOptions, define, per_block
from worldbatch.jit.tables import BlockArray, Table, array
from worldbatch.jit.traced import traced
from worldbatch.runtime.cpu import CpuRunner


def compilable(function):
    return define(function, StageOptions(bounds_check=False))


class Pair(NamedTuple):
    x: Vec
    y: Vec

    def __add__(self, other):
        return Pair(self.x + other.x, self.y + other.y)


@traced
def turned(pair: Pair, scale: Vec) -> Pair:
    return Pair(-pair.y * scale, 1 - pair.x / 4)


class Model(Table):
    offset: BlockArray[Pair] = array("points")


class Data(Table):
    point: BlockArray[Pair] = blocks.world_array("points")
    rising: BlockArray[int] = blocks.world_array(1)
    moved: BlockArray[Pair] = blocks.thread_scratch("points")


@compilable
def move(model: Model, data: Data) -> None:
    for index in range(len(data.point)):
        scale = simd.to_float(blocks.world_of(data))
        data.moved[index] = turned(data.point[index], scale) + model.offset[index]


@compilable
def count(model: Model, data: Data) -> None:
    for lane in range(simd.width()):
        world = blocks.single(data, lane)
        for index in range(len(world.point)):
            if world.moved[index].y > world.point[index].y:
                world.rising[0] += 1
            world.point[index] = world.moved[index]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("worlds", [1, 37])
def test_lanes_and_single_worlds_see_the_same_fields(worlds, compiled):
    values = {"points": 3, **blocks.sizes(worlds, 2, WIDTH if compiled else None)}
    model, data, rng = Model.allocate(values), Data.allocate(values), np.random.default_rng(0)
    model.offset[:], data.point[:] = rng.normal(size=(3, 2)), rng.normal(size=(worlds, 3, 2))
    x, y = np.moveaxis(data.point.copy(), 2, 0)
    wanted = np.stack([-y * np.arange(worlds)[:, None], 1 - x / 4], axis=2) + model.offset
    if compiled:
        runner = CpuRunner(model, data, {"step": [per_block(move), per_block(count)]}, 2)
        runner.run("step")
        runner.close()
    for world in range(0 if compiled else worlds):
        for each in move, count:
            each(blocks.world_view(model, 0), blocks.world_view(data, world))
    np.testing.assert_allclose(data.point, wanted, atol=1e-5)
    np.testing.assert_array_equal(data.rising[:, 0], (wanted[..., 1] > y).sum(axis=1))
