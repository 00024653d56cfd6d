"""The parts of the observation that the options ask for, and the stages that write them."""

from collections.abc import Iterator

from worldbatch.core.layout import Part
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.stages import dynamics, lidar, observing, occlusion, own_lane, raster, signals
from worldbatch.drive.stages.closeness import CLOSENESS
from worldbatch.drive.stages.plain import PLAIN
from worldbatch.drive.tables import Model
from worldbatch.jit import simd
from worldbatch.jit.stage import Stage

ENCODINGS = {"closeness": CLOSENESS, "plain": PLAIN}


def parts_and_stages(options: DriveOptions, layers: bool) -> tuple[tuple[Part, ...], list[Stage]]:
    encoding = ENCODINGS[options.encoding]
    parts = [*encoding.parts(options.partner_slots, options.lane_slots, options.edge_slots)]
    stages = [observing.observer(encoding, options.occlusion, layers)]
    return with_optional_parts(options, parts, stages)


def with_optional_parts(
    options: DriveOptions, parts: list[Part], stages: list[Stage]
) -> tuple[tuple[Part, ...], list[Stage]]:
    for part, write in _optional_parts(options):
        is_first = write is occlusion.observe_sight  # it tells the others what is hidden
        stages.insert(0 if is_first else len(stages), observing.part_observer(write, len(parts)))
        parts.append(part)
    return tuple(parts), stages


def _optional_parts(options: DriveOptions) -> Iterator[tuple[Part, Stage]]:
    """Yield the parts that are switched on. One that is off has no columns and no kernel."""
    if options.dynamics == "jerk":
        yield (
            Part("commanded", dynamics.COMMANDED, frame=observing.FRAME),
            dynamics.observe_commanded,
        )
    if options.observe_speed_limit:
        yield Part("speed_limit", own_lane.SPEED_LIMIT), own_lane.observe_speed_limit
    if options.signal_slots:
        part = Part("signals", signals.SIGNAL, "slots", (options.signal_slots,), observing.FRAME)
        yield part, signals.observe_signals
    if options.occlusion:
        yield Part("sight", occlusion.SIGHT, frame=observing.FRAME), occlusion.observe_sight
    if options.lidar_rays:
        # Rays have an order and neighbours, so they are an image one pixel high, and not slots.
        part = Part("lidar", lidar.LIDAR, "raster", (1, options.lidar_rays), observing.FRAME)
        yield part, lidar.observe_lidar
    if options.raster_size:
        part = Part("raster", raster.RASTER, "raster", (options.raster_size,) * 2, raster.FRAME)
        yield part, raster.observe_raster


def values(options: DriveOptions, bodies: int, segments: int) -> dict[str, int | float]:
    """Return the sensors' sizes and numbers, given room for a world's bodies and segments."""
    has_lidar = options.lidar_rays > 0
    has_raster = options.raster_size > 0
    corner = options.raster_range * float(raster.TO_CORNER)
    return {
        "sight_range": max(options.radius, corner * has_raster),
        "padded_rays": (options.lidar_rays + simd.PADDING) * has_lidar,
        "most_picks": max(bodies, segments) * (has_lidar or has_raster or options.occlusion),
        "most_boxes": bodies * (has_lidar or options.occlusion),
        "most_edges": segments * has_lidar,
        "most_echoes": bodies * has_lidar,
        "most_hidden": bodies * options.occlusion,
    }


def fill(options: DriveOptions, model: Model) -> None:
    rays = options.lidar_rays
    model.rays[:, :rays] = lidar.ray_directions(rays, options.lidar_field)
