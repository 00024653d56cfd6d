"""The bounds that the broadphase tests, for a world whose geoms have their own sizes or poses."""

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.dynamics.contacts import margin_of
from worldbatch.rigid.dynamics.frames import BOUNDLESS, extent_of
from worldbatch.rigid.math import ONE, ORIGIN, ZERO, norm, rotate
from worldbatch.rigid.tables import Data, Model
from worldbatch.rigid.types import (
    GROUND_GEOMS,
    PRIMITIVE_GEOMS,
    BoundingCapsule,
    GeomType,
    SeparatingAxis,
)


@stage(inline=False)
def derive_bounds(model: Model, world: Data) -> None:
    """A primitive's bounding capsule grows by the most that any of its sizes has grown."""
    for geom in range(len(model.geom_type)):
        kind = model.geom_type[geom]
        original = model.geom_extent0[geom]
        extent = original if kind == GeomType.MESH else extent_of(kind, world.geom_size[geom])
        growth = ONE
        if kind in PRIMITIVE_GEOMS:
            growth = ZERO
            for axis in range(3):
                if original[axis] > ZERO:
                    growth = max(growth, extent[axis] / original[axis])
        centre, half, radius = model.geom_bound0[geom]
        turn = world.geom_quat[geom]
        world.geom_extent[geom] = extent
        world.geom_bound[geom] = BoundingCapsule(
            world.geom_pos[geom] + rotate(turn, centre),
            rotate(turn, half) * growth,
            radius * growth,
        )
        world.geom_reach[geom] = (
            BOUNDLESS if kind in GROUND_GEOMS else (norm(half) + radius) * growth
        )
    for pair in range(len(model.pair_geom)):
        clearance = margin_of(model, world, pair)
        if model.pair_sees_gap[pair]:
            clearance += _gap_of(model, world, pair)
        reach = (
            world.geom_reach[model.pair_geom[pair, 0]] + world.geom_reach[model.pair_geom[pair, 1]]
        )
        world.pair_clearance[pair] = clearance
        world.pair_reach[pair] = reach + clearance
    for index in range(len(world.cached_axis)):
        world.cached_axis[index] = SeparatingAxis(ZERO, ORIGIN, ORIGIN, ZERO)


@stage
def _gap_of(model: Model, world: Data, pair: int) -> Vec:
    if model.pair_explicit[pair] >= 0:
        return world.pair_gap[model.pair_explicit[pair]]
    return world.geom_gap[model.pair_geom[pair, 0]] + world.geom_gap[model.pair_geom[pair, 1]]
