"""The touches of one pair of geoms, and how they are thinned to a few that are far apart."""

from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.rigid.algebra import HALF, HUGE, Vec3, dot
from worldbatch.rigid.records import Touch
from worldbatch.rigid.tables import MOST_TOUCHES, Data

MOST_KEPT = 8  # which only two boxes, or a shape on a heightfield, can reach


@stage
def touch_below(point: Vec3, radius: Vec, normal: Vec3, distance: Vec) -> Touch:
    """Return the touch at a point of the second shape's core."""
    return Touch(point - normal * (radius + distance * HALF), normal, distance)


@stage(inline=False)
def add(world: Data, touch: Touch, spacing: Vec) -> None:
    """Add a touch. Of two within `spacing` of each other, the deeper one stays."""
    for index in range(world.touches[0]):
        apart = world.touch[index].position - touch.position
        if dot(apart, apart) < spacing * spacing:
            if touch.distance < world.touch[index].distance:
                world.touch[index] = touch
            return
    if world.touches[0] == MOST_TOUCHES:
        thin(world, MOST_TOUCHES // 2)
    world.touch[world.touches[0]] = touch
    world.touches[0] += 1


@stage(inline=False)
def thin(world: Data, most: int) -> None:
    """Keep the deepest touch, and then each time the one furthest from those that are kept."""
    count = world.touches[0]
    for kept in range(min(most, count - 1)):
        best = kept
        greatest = -HUGE
        for index in range(kept, count):
            worth = HUGE if kept else -world.touch[index].distance
            for other in range(kept):
                apart = world.touch[index].position - world.touch[other].position
                worth = min(worth, dot(apart, apart))
            if worth > greatest:
                best = index
                greatest = worth
        world.touch[kept], world.touch[best] = world.touch[best], world.touch[kept]
    world.touches[0] = min(count, most)
