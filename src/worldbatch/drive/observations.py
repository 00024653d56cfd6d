"""The parts of the observation that the options ask for, and the stages that write them."""

from collections.abc import Callable, Iterator

from worldbatch.core.layout import Part
from worldbatch.core.terms import parts_for_ranges
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.presets import PRESETS
from worldbatch.drive.stages import dynamics, roads, signals
from worldbatch.drive.stages.sensors import lidar, observing, occlusion, raster
from worldbatch.drive.stages.sensors.encodings import CLOSENESS, PLAIN
from worldbatch.drive.stages.sensors.observing import Encoding, SlotCounts
from worldbatch.drive.tables import Model
from worldbatch.jit import simd
from worldbatch.jit.stage import Launch, Stage

ENCODINGS: dict[str, Encoding] = {
    "closeness": CLOSENESS,
    "plain": PLAIN,
    **{name: preset.encoding for name, preset in PRESETS.items()},
}


def encoded_parts(options: DriveOptions, encoding: Encoding) -> list[Part]:
    """Return the parts that an encoding lays out, with which every row starts."""
    slots = SlotCounts(
        options.partner_slots, options.lane_slots, options.edge_slots, options.road_slots
    )
    return encoding.parts(slots, parts_for_ranges(options.reward_ranges))


def parts_and_stages(
    options: DriveOptions, encoding: Encoding, layers: bool
) -> tuple[tuple[Part, ...], list[Stage | Launch]]:
    parts = encoded_parts(options, encoding)
    partners = [part.name for part in parts].index("partners")
    observe = observing.observer(encoding, partners, options.occlusion, layers)
    stages: list[Stage | Launch] = [observe]
    for part, write in _optional_parts(options):
        is_first = write is occlusion.observe_sight  # it tells the others what is hidden
        stages.insert(0 if is_first else len(stages), observing.part_observer(write, len(parts)))
        parts.append(part)
    for part, launch in _images(options):
        stages.append(launch(len(parts)))
        parts.append(part)
    return tuple(parts), stages


def _optional_parts(options: DriveOptions) -> Iterator[tuple[Part, Stage]]:
    """Yield the parts that are switched on. One that is off has no columns and no kernel."""
    if options.dynamics == "jerk":
        part = Part("commanded", dynamics.COMMANDED, frame=observing.FRAME)
        yield part, dynamics.observe_commanded
    if options.observe_speed_limit:
        yield Part("speed_limit", roads.SPEED_LIMIT), roads.observe_speed_limit
    if options.signal_slots:
        part = Part("signals", signals.SIGNAL, "slots", (options.signal_slots,), observing.FRAME)
        yield part, signals.observe_signals
    if options.occlusion:
        yield Part("sight", occlusion.SIGHT, frame=observing.FRAME), occlusion.observe_sight


def _images(options: DriveOptions) -> Iterator[tuple[Part, Callable[[int], Launch]]]:
    """Yield those that are launched over items, each with what makes that launch."""
    if options.lidar_rays:
        # Rays have an order and neighbours, so they are an image one pixel high, and not slots.
        part = Part("lidar", lidar.LIDAR, "raster", (1, options.lidar_rays), observing.FRAME)
        yield part, lidar.lidar_launch
    if options.raster_size:
        part = Part("raster", raster.RASTER, "raster", (options.raster_size,) * 2, raster.FRAME)
        yield part, raster.raster_launch


def values(options: DriveOptions, boxes: int, segments: int) -> dict[str, int | float]:
    """Return the sensors' sizes and numbers, given room for a world's boxes and segments."""
    has_lidar = options.lidar_rays > 0
    has_raster = options.raster_size > 0
    casts_rays = has_lidar or options.occlusion
    corner = options.raster_range * float(raster.TO_CORNER)
    return {
        "sight_range": max(options.radius, corner) if has_raster else options.radius,
        "padded_rays": options.lidar_rays + simd.PADDING if has_lidar else 0,
        "most_candidates": max(boxes, segments) if casts_rays or has_raster else 0,
        "most_boxes": boxes if casts_rays else 0,
        "most_edges": segments if has_lidar else 0,
        "most_hits": boxes if has_lidar else 0,
        "most_hidden": boxes if options.occlusion else 0,
    }


def fill(options: DriveOptions, model: Model) -> None:
    rays = options.lidar_rays
    model.rays[:, :rays] = lidar.ray_directions(rays, options.lidar_field)
