"""The loading plan of an order, and its reports as text, HTML, JSON and CSV."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from worldbatch.pack.boxes import ORIENTATIONS, Box, Order, Size
from worldbatch.pack.exact.load import Load, Pose
from worldbatch.util.text import csv_cell, html_table, printable

_MAX_ROWS_SHOWN = 500  # in a notebook
_CSV_HEADER = (
    "order,bin,step,name,x,y,z,length,width,height,weight,length_unit,weight_unit,orientation,row,"
    "stop,bin_length,bin_width,bin_height"
)


@dataclass(frozen=True)
class Plan:
    """Every box of an order, either in a bin or among those that no empty bin would take."""

    order: Order
    bins: list[Load]
    unplaced: list[Box]

    def _repr_html_(self) -> str:
        return as_html(self)


def as_json(plans: Sequence[Plan]) -> dict[str, Any]:
    """Return what `worldbatch pack --json` prints, apart from the warnings."""

    def source_of(box: Box) -> dict[str, Any]:
        stop = {} if box.stop is None else {"stop": box.stop}
        return {"name": box.name, "row": box.row, "weight": box.weight} | stop

    def bin_of(load: Load) -> dict[str, Any]:
        boxes = [
            source_of(box)
            | {"position": pose.position, "size": pose.size, "orientation": _orientation(pose)}
            for box, pose in zip(load.boxes, load.poses, strict=True)
        ]
        return {
            "size": load.size,
            "utilisation": round(load.utilisation, 12),
            "centre_of_gravity": load.centre_of_gravity,
            "push": load.push,
            "boxes": boxes,
        }

    orders = [
        {
            "id": plan.order.id,
            "length_unit": plan.order.length_unit or None,
            "weight_unit": plan.order.weight_unit or None,
            "bins": list(map(bin_of, plan.bins)),
            "unplaced": [source_of(box) | {"size": box.size} for box in plan.unplaced],
        }
        for plan in plans
    ]
    return {"orders": orders}


def as_csv(plans: Sequence[Plan]) -> bytes:
    """Return one row a box, in loading order."""
    file = io.StringIO()
    # Quotes keep a name in one cell, whichever separator the spreadsheet expects.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_HEADER.split(","))
    for plan in plans:
        order = csv_cell(plan.order.id)
        units = (plan.order.length_unit, plan.order.weight_unit)
        for number, load in enumerate(plan.bins, start=1):
            for step, (box, pose) in enumerate(zip(load.boxes, load.poses, strict=True), start=1):
                placed = (order, number, step, csv_cell(box.name), *pose.position, *pose.size)
                source = (box.weight, *units, _orientation(pose), box.row, box.stop)
                writer.writerow((*placed, *source, *load.size))
        for box in plan.unplaced:
            unplaced = (order, "unplaced", "", csv_cell(box.name), "", "", "", *box.size)
            writer.writerow((*unplaced, box.weight, *units, "", box.row, box.stop, "", "", ""))
    text = file.getvalue()
    encoding = "ascii" if text.isascii() else "utf-8-sig"  # Excel needs the mark
    return text.encode(encoding, "replace")


def as_text(plan: Plan) -> Iterator[str]:
    """Yield the lines of an order's loading instructions."""
    order = plan.order
    yield _title(plan)
    for number, load in enumerate(plan.bins, start=1):
        yield f"\nbin {number}: {describe_load(load, order)}"
        yield describe_steadiness(load)
        rows = [_step_columns(order), *_steps(load)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for *numbers, name in rows:
            yield "  ".join([*map(str.rjust, numbers, widths), name])
    if plan.unplaced:
        yield "\nunplaced:"
    for box, count in Counter(plan.unplaced).items():
        times = f", {count} times" if count > 1 else ""
        yield f"  {describe_box(box)}{times}: {why_unplaced(box, order)}"


def as_html(plan: Plan) -> str:
    """Return an order's loading instructions as one table, cut short for a notebook."""
    rows = [
        (str(number), *step) for number, load in enumerate(plan.bins, 1) for step in _steps(load)
    ]
    rows += [("unplaced", *[""] * 4, _sides(box.size), *_label(box)) for box in plan.unplaced]
    title = _title(plan)
    if len(rows) > _MAX_ROWS_SHOWN:
        title += f"; the first {_MAX_ROWS_SHOWN} are listed"
    return html_table(("bin", *_step_columns(plan.order)), rows[:_MAX_ROWS_SHOWN], title)


def describe_rules(order: Order) -> str:
    """Return the units and the rules in one line."""
    rules = ", ".join(
        f"{name.replace('_', ' ')} {_number(value)}"
        for name, value in vars(order.rules).items()
        if value is not None and name not in ("equilibrium", "door")
    )
    if not order.rules.equilibrium:
        rules += ", no equilibrium"
    if order.rules.door:
        rules += ", through a door at the greatest x"
    elif order.has_stops:
        rules += ", from above (--door loads through a door)"
    units = f"lengths in {order.length_unit or 'the units of the file'}"
    if any(box.weight for box in order.boxes):
        units += f", weights in {order.weight_unit or 'the units of the file'}"
    return f"{units}; {rules}"


def _title(plan: Plan) -> str:
    left_out = f", {len(plan.unplaced)} unplaced" if plan.unplaced else ""
    name = f"order {printable(plan.order.id)}".rstrip()
    return (
        f"{name}: {counted(len(plan.order.boxes), 'box', 'boxes')}, "
        f"{counted(len(plan.bins), 'bin', 'bins')}{left_out}"
    )


def _steps(load: Load) -> Iterator[tuple[str, ...]]:
    for step, (box, pose) in enumerate(zip(load.boxes, load.poses, strict=True), start=1):
        yield str(step), *map(_number, pose.position), _sides(pose.size), *_label(box)


def _step_columns(order: Order) -> tuple[str, ...]:
    stop = ["stop"] if order.has_stops else []
    return "step", "x", "y", "z", "size as turned", *stop, "name"


def _label(box: Box) -> list[str]:
    stop = [] if box.stop is None else [str(box.stop)]
    return [*stop, printable(box.name)]


def load_facts(
    load: Load, order: Order, number: Callable[[float], str], sides: Callable[[Size], str]
) -> dict[str, str]:
    """Return what every report says of a bin, by label. `number` and `sides` write the figures."""
    facts = {
        "Size": f"{sides(load.size)} {order.length_unit}".rstrip(),
        "Load": f"{counted(len(load), 'box', 'boxes')}, {load.utilisation:.1%} full",
        "Height": f"{number(load.height)} {order.length_unit}".rstrip(),
    }
    if load.weight:
        facts["Weight"] = f"{number(load.weight)} {order.weight_unit or 'in weight'}"
        if unknown := sum(box.weight is None for box in load.boxes):
            facts["Weight"] += f" and {counted(unknown, 'box', 'boxes')} of unknown weight"
    return facts


def describe_load(load: Load, order: Order) -> str:
    facts = load_facts(load, order, _number, _sides)
    facts["Height"] = f"loaded to a height of {_number(load.height)}"
    return ", ".join(facts.values())


def describe_steadiness(load: Load) -> str:
    centre = ", ".join(map(_number, load.centre_of_gravity))
    return f"centre of gravity at {centre}; withstands a push of {load.push:.2f} g, unwrapped"


def describe_box(box: Box) -> str:
    return f"{printable(box.name)}, {_sides(box.size)}"


def _orientation(pose: Pose) -> str:
    """Return the box's own sides that lie along x, y and z, such as WLH."""
    return "".join("LWH"[side] for side in ORIENTATIONS[pose.orientation])


def why_unplaced(box: Box, order: Order) -> str:
    limit = order.rules.max_weight
    if limit is not None and (box.weight or 0) > limit:
        return "it is heavier than a bin may be"
    bins = "every bin" if order.other_bins else "the bin"
    return f"it is too large for {bins}, in every way that it may be turned"


def _sides(size: Size) -> str:
    return " x ".join(map(_number, size))


def _number(value: float) -> str:
    return f"{value:.12g}"


def counted(count: int, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"
