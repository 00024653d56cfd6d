"""The parts of the observation that the options ask for, and the stages that write them."""

from collections.abc import Iterator

from worldbatch.core.layout import Part
from worldbatch.core.stage import Stage
from worldbatch.drive.options import DriveOptions
from worldbatch.drive.stages import dynamics, rewards, sensors, signals
from worldbatch.drive.stages.closeness import CLOSENESS
from worldbatch.drive.stages.plain import PLAIN

ENCODINGS = {"closeness": CLOSENESS, "plain": PLAIN}


def parts_and_stages(options: DriveOptions) -> tuple[tuple[Part, ...], list[Stage]]:
    encoding = ENCODINGS[options.encoding]
    parts = [*encoding.parts(options.partner_slots, options.lane_slots, options.edge_slots)]
    stages = [sensors.observer(encoding)]
    for part, fill in _optional_parts(options):
        stages.append(sensors.part_observer(fill, len(parts)))
        parts.append(part)
    return tuple(parts), stages


def _optional_parts(options: DriveOptions) -> Iterator[tuple[Part, Stage]]:
    """Yield the parts that are switched on. One that is off has no columns and no kernel."""
    if options.dynamics == "jerk":
        yield Part("commanded", dynamics.COMMANDED), dynamics.observe_commanded
    if options.observe_speed_limit:
        yield Part("speed_limit", rewards.SPEED_LIMIT), rewards.observe_speed_limit
    if options.signal_slots:
        part = Part("signals", signals.SIGNAL, "slots", (options.signal_slots,), sensors.FRAME)
        yield part, signals.observe_signals
