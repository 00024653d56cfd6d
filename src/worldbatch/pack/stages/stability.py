"""The rules by which a box stands."""

from worldbatch.jit import simd
from worldbatch.jit.simd import Records, Vec
from worldbatch.jit.stage import stage
from worldbatch.pack.stages.footprints import Floor
from worldbatch.pack.tables import Model


@stage
def meets_paper_rule(area: int, support: Vec, base: Vec, corners: Records) -> Vec:
    """Need over 50% support with four corners, 85% with three, or 95% with three level ones.

    These are the thresholds of the paper's code, on which its results rest. Its text differs.
    """
    highest = simd.maximum(
        simd.maximum(corners[0], corners[1]), simd.maximum(corners[2], corners[3])
    )
    level = 0
    for corner in corners:
        level += simd.select(corner == highest, 1, 0)
    on_corners = simd.select(level == 4, area // 2, 17 * area // 20)
    return (level >= 3) & (support > simd.select(highest == base, on_corners, 19 * area // 20))


@stage
def holds_centre(
    model: Model, floor: Floor, corner: int, length: int, width: int, base: int
) -> bool:
    """Tell whether a footprint's centre is in the hull of the centres of its supporting cells.

    It is unless, seen from there, they all lie within less than half a turn.
    """
    right_x = right_y = left_x = left_y = 0  # the rays that bound the cells so far
    for along in range(length):
        for across in range(width):
            if floor[corner + along * model.width + across] != base:
                continue
            x = 2 * along + 1 - length
            y = 2 * across + 1 - width
            if right_x == 0 and right_y == 0:
                right_x = x
                right_y = y
                left_x = x
                left_y = y
            past_right = right_x * y - right_y * x
            short_of_left = x * left_y - y * left_x
            on_both = past_right == 0 and short_of_left == 0
            if past_right > 0 > short_of_left:
                left_x = x
                left_y = y
            elif past_right < 0 < short_of_left:
                right_x = x
                right_y = y
            elif past_right + short_of_left < 0 or (on_both and x * left_x + y * left_y <= 0):
                return True  # opposite the others, or on the centre itself
    return False
