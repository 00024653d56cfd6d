"""The flags of `worldbatch pack`, and what they make of a file's orders."""

import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from worldbatch.cli.flags import parse
from worldbatch.pack.boxes import (
    MAX_ORDER_BOXES,
    THIS_SIDE_UP,
    Box,
    Order,
    checked_size,
    weights_matter,
)
from worldbatch.pack.formats import read_orders
from worldbatch.pack.formats.headers import ColumnMap
from worldbatch.pack.formats.units import LENGTHS, WEIGHTS, Amount, parse_amount, split_size
from worldbatch.util.errors import InputError, require, unknown
from worldbatch.util.files import expanded
from worldbatch.util.settings import Positive, Probability, Settings
from worldbatch.util.text import printable

logger = logging.getLogger("worldbatch")

_PROGRAM = "worldbatch pack ORDER"
_LENGTH_FLAGS = ("height_tolerance", "gap", "overhang")
_WEIGHT_FLAGS = ("max_weight", "max_load", "default_weight")
_MAX_NAMES = 3  # in a message


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackFlags(Settings):
    """Plan how to load an order: a CSV, xlsx, xls, BED-BPP JSON or thpack file."""

    bin: tuple[str, str, str] | None = None
    """The bin's length, width and height, where the file gives none. Here and below, a number is
    in the file's unit unless it names its own, as in 1200mm."""
    max_weight: str | None = None
    """Payload limit: the most that one bin's boxes may weigh."""
    max_load: str | None = None
    """Load-bearing limit: the most weight on top of a box that states no limit of its own."""
    default_weight: str | None = None
    """The weight of a box for which the file gives none."""
    min_support: Probability | None = None
    """Minimum supported fraction of a box's base: 0.75, or 1 for thpack."""
    height_tolerance: str | None = None
    """How far below a box a top may lie and still support it: 0, or 5mm for BED-BPP."""
    gap: str | None = None
    """Minimum clearance between boxes that stand side by side: 0."""
    overhang: str | None = None
    """How far a box may reach beyond each side of the floor: 0."""
    equilibrium: bool = True
    """Keep the load in static equilibrium after every box, whatever the boxes weigh."""
    this_side_up: bool = False
    """Keep every box upright, whatever the file says."""
    online: bool = False
    """Pack online: in the order of arrival, by first fit, with no lookahead."""
    open_bins: Positive = 1
    """With --online, how many bins stand open at a time."""
    effort: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    """Search budget. 1 is about a second an order."""
    only: str | None = None
    """Plan just the order with this id."""
    unit: Literal["mm", "cm", "dm", "m", "in", "ft"] | None = None
    """The unit of length of a file that names none."""
    encoding: str | None = None
    """The file's encoding, such as cp1252, where names come out wrong."""
    decimal: Literal["point", "comma"] | None = None
    """The file's decimal mark, where a number such as 1,200 leaves it open."""
    columns: str | None = None
    """What columns hold: by title or number, as in 'Stk=quantity,Preis=ignore', or in their order,
    as in name,length,width,height."""
    sheet: str | None = None
    """Read just this sheet of a workbook."""
    hidden_rows: Literal["include", "skip"] | None = None
    """What to do with a workbook's hidden and filtered rows."""
    default_quantity: Annotated[int, Meta(ge=0, le=MAX_ORDER_BOXES)] | None = None
    """The quantity of a row that gives none."""
    json: bool = False
    """Print one JSON object."""
    csv: str | None = None
    """Write each box's position into this file."""
    picture: str | None = None
    """Draw the loaded bins into this .png, .jpg or .webp file."""
    video: str | None = None
    """Write a video of the loading into this .mp4, .webm or .gif file."""
    html: str | None = None
    """Write a loading sheet into this .html file: step by step, for a screen or for paper."""


def parse_flags(arguments: list[str]) -> tuple[Path, PackFlags]:
    arguments = _with_one_column_map(_with_sides_apart(arguments))
    path = _take_path(arguments)
    flags = PackFlags.parse(parse(_PROGRAM, arguments, PackFlags)[0])
    if path is None:
        raise InputError(f"name the order's file: {_PROGRAM} [--bin L W H] [--help]")
    if flags.open_bins > 1 and not flags.online:
        raise InputError("--open-bins needs --online")
    with contextlib.suppress(OSError):  # either may not exist
        if flags.csv and path.samefile(expanded(flags.csv)):
            raise InputError(f"--csv {flags.csv} would overwrite the order")
    if flags.csv and flags.csv.lower().endswith((".xlsx", ".xls", ".ods")):
        raise InputError(f"--csv {flags.csv} would not open as a workbook; end the name in .csv")
    if flags.picture:
        require("PIL", "view")
    return path, flags


def _with_sides_apart(arguments: list[str]) -> list[str]:
    """Spell --bin 1200x800x1500 as three words, and insist on three."""
    if "--bin" not in arguments:
        return arguments
    first = arguments.index("--bin") + 1
    if sides := split_size("".join(arguments[first : first + 1])):
        return [*arguments[:first], *sides, *arguments[first + 1 :]]
    if sum(bool(re.match(r"[-+]?[\d.,]", word)) for word in arguments[first : first + 3]) < 3:
        raise InputError("--bin takes three numbers, such as 1200 800 1500 or 1.2m 80cm 1.5m")
    return arguments


def _with_one_column_map(arguments: list[str]) -> list[str]:
    """Join repeats of --columns, since each refusal suggests one."""
    rest = []
    maps = []
    words = iter(arguments)
    for word in words:
        flag, is_joined, value = word.partition("=")
        if flag == "--columns":
            maps.append(value if is_joined else next(words, ""))
        else:
            rest.append(word)
    return [*rest, "--columns", ",".join(maps)] if maps else rest


def _take_path(arguments: list[str]) -> Path | None:
    """Remove the first word that is neither a flag nor a flag's value."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        name = arguments[index].lstrip("-").replace("-", "_")
        is_switch = PackFlags.hints().get(name, bool) is bool
        if name == "bin":
            index += 4
        else:
            index += 1 if is_switch else 2
    return expanded(arguments.pop(index)) if index < len(arguments) else None


def chosen_orders(path: Path, flags: PackFlags) -> list[Order]:
    """Return the orders to plan, with the bin, the rules and the units that the flags give."""
    mark = {"point": ".", "comma": ",", None: None}[flags.decimal]
    orders = read_orders(
        path,
        encoding=flags.encoding,
        decimal_mark=mark,
        columns=ColumnMap.parse(flags.columns or ""),
        sheet=flags.sheet,
        hidden_rows=flags.hidden_rows,
        default_quantity=flags.default_quantity,
    )
    chosen = [order for order in orders if flags.only in (None, order.id)]
    if not chosen:
        raise unknown("order", flags.only, [printable(order.id) for order in orders])
    lengths = [*(flags.bin or ()), *(getattr(flags, name) for name in _LENGTH_FLAGS)]
    _refuse_bare(lengths, {order.length_unit for order in chosen})
    weights = [getattr(flags, name) for name in _WEIGHT_FLAGS]
    _refuse_bare(weights, {order.weight_unit for order in chosen})
    orders = [_with_flags(order, flags) for order in chosen]
    for order in orders:
        _check_weights(order)
    return orders


def _refuse_bare(texts: Iterable[str | None], file_units: set[str]) -> None:
    """A bare number would mean another thing for each sheet of a workbook."""
    units = sorted(file_units - {""})
    for text in filter(None, texts):
        if len(units) > 1 and text[-1].isdigit() and text != "0":
            raise InputError(
                f"the orders mix {' and '.join(units)}, so name the unit, as in {text}{units[0]}"
            )


def _with_flags(order: Order, flags: PackFlags) -> Order:
    if flags.unit and order.length_unit not in ("", flags.unit):
        raise InputError(f"--unit is {flags.unit}, but the file is in {order.length_unit}")
    if not flags.bin and not order.bin:
        raise InputError("the file gives no bin; pass its size as --bin L W H")
    sides = [_amount("bin", side, LENGTHS) for side in flags.bin or ()]
    lengths = _amounts(flags, _LENGTH_FLAGS, LENGTHS)
    weights = _amounts(flags, _WEIGHT_FLAGS, WEIGHTS)
    length_unit = order.length_unit or flags.unit or _sole_unit([*sides, *lengths.values()])
    if length_unit not in (order.length_unit, flags.unit):
        assumed = f"the file names no unit, and is taken to be in {length_unit}"
        logger.warning("%s; --unit sets another", assumed)
    weight_unit = order.weight_unit or _sole_unit(weights.values())
    if weight_unit != order.weight_unit and any(box.weight for box in order.boxes):
        logger.warning("the file's weights name no unit, and are taken to be in %s", weight_unit)
    rules: dict[str, Any] = {name: amount.to(length_unit) for name, amount in lengths.items()}
    rules |= {name: amount.to(weight_unit) for name, amount in weights.items()}
    if flags.min_support is not None:
        rules["min_support"] = flags.min_support
    rules["equilibrium"] = flags.equilibrium
    default_weight = rules.pop("default_weight", None)

    @functools.cache
    def amended(box: Box, row: int | None) -> Box:  # equal boxes may come from other rows
        weight = default_weight if box.weight is None else box.weight
        vertical = THIS_SIDE_UP if flags.this_side_up else box.vertical
        return dataclasses.replace(box, weight=weight, vertical=vertical)

    return Order(
        order.id,
        [amended(box, box.row) for box in order.boxes],
        checked_size("--bin", [side.to(length_unit) for side in sides]) if sides else order.bin,
        dataclasses.replace(order.rules, **rules),
        length_unit,
        weight_unit,
    )


def _amounts(flags: PackFlags, names: Sequence[str], units: Collection[str]) -> dict[str, Amount]:
    texts = {name: getattr(flags, name) for name in names}
    return {name: _amount(name, text, units) for name, text in texts.items() if text is not None}


def _amount(flag: str, text: str, units: Collection[str]) -> Amount:
    try:
        amount = parse_amount(text, units, mark=".")
        if amount.number < 0:
            raise InputError(f"{text} is negative")
    except InputError as error:
        raise InputError(f"--{flag.replace('_', '-')}: {error}") from None
    return amount


def _sole_unit(amounts: Iterable[Amount]) -> str:
    """Return the unit of the flags, which a file that names none is taken to share."""
    units = sorted({amount.unit for amount in amounts} - {""})
    if len(units) > 1:
        raise InputError(
            f"the flags mix {' and '.join(units)}, and the file names no unit to convert them to"
        )
    return units[0] if units else ""


def _check_weights(order: Order) -> None:
    """A box of unknown weight could break a limit unnoticed."""
    names = list(dict.fromkeys(box.name for box in order.boxes if box.weight is None))
    if names and weights_matter(order.rules, order.boxes):
        listed = ", ".join(f"{name!r:.60}" for name in names[:_MAX_NAMES])
        if len(names) > _MAX_NAMES:
            listed += f" and {len(names) - _MAX_NAMES} more"
        raise InputError(
            f"order {order.id!r:.60} has a limit on weight or load, but no weight for "
            f"{listed}; fill it in, or pass --default-weight"
        )
