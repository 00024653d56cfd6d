"""`worldbatch pack`."""

import contextlib
import functools
import logging.handlers
import sys
from collections.abc import Iterable, Iterator, Sequence

from worldbatch import view
from worldbatch.cli import output
from worldbatch.cli.pack_flags import PackFlags, chosen_orders, parse_flags
from worldbatch.pack.boxes import Order, weights_matter
from worldbatch.pack.drawing import overview, video_pictures
from worldbatch.pack.exact.plan import Plan, as_csv, as_json, as_text, describe_rules
from worldbatch.pack.exact.planning import plan_online, plan_order
from worldbatch.pack.loading_sheet import MAX_SHEET_BOXES, loading_sheet
from worldbatch.util.errors import InputError
from worldbatch.util.files import AtomicFile, expanded
from worldbatch.util.text import printable
from worldbatch.view.files import PICTURE_SUFFIXES
from worldbatch.view.pages import PAGE_SUFFIXES

_FPS = 5
_SUSPECT_FILL = 0.01


def run(arguments: Sequence[str]) -> None:
    path, flags = parse_flags(list(arguments))
    with _held_warnings() as held:
        orders = chosen_orders(path, flags)
    if flags.html and sum(len(order.boxes) for order in orders) > MAX_SHEET_BOXES:
        raise InputError(f"--html shows up to {MAX_SHEET_BOXES:,} boxes; use --only or --csv")
    others = filter(None, (flags.picture, flags.video, flags.html))
    if flags.csv and expanded(flags.csv).resolve() in {expanded(each).resolve() for each in others}:
        raise InputError(f"--csv {flags.csv} is the file of another output too")
    with contextlib.ExitStack() as files:
        # Opened first, so that a file that cannot be written is known before the search.
        table = flags.csv and files.enter_context(AtomicFile(flags.csv))
        picture = flags.picture and files.enter_context(AtomicFile(flags.picture, PICTURE_SUFFIXES))
        video = flags.video and files.enter_context(view.Video(flags.video, _FPS))
        sheet = flags.html and files.enter_context(AtomicFile(flags.html, PAGE_SUFFIXES))
        plans = _plan(orders, flags)
        if table:
            table.write(as_csv(plans))
        if picture:
            view.save_picture(view.draw(overview(plans)), picture.path)
        if video:
            for moment in video_pictures(plans, pause=2 * _FPS):
                video.add(view.draw(moment))
        if sheet:
            sheet.write(loading_sheet(plans).encode())
    _print(plans, flags, [record.getMessage() for record in held])


@contextlib.contextmanager
def _held_warnings() -> Iterator[list[logging.LogRecord]]:
    """Keep warnings for the end, where they are seen, so that an error stays one line."""
    logger = logging.getLogger("worldbatch")
    holder = logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(holder)
    try:
        yield holder.buffer
    finally:
        logger.removeHandler(holder)


def _plan(orders: Sequence[Order], flags: PackFlags) -> list[Plan]:
    online = functools.partial(plan_online, open_bins=flags.open_bins)
    planner = online if flags.online else functools.partial(plan_order, effort=flags.effort)
    plans: list[Plan] = []
    with output.console(stderr=True).status("planning") as status:
        for order in orders:
            status.update(f"planning order {len(plans) + 1} of {len(orders)}")
            plans.append(planner(order))
    if flags.picture and not any(plan.bins for plan in plans):
        raise InputError("no box fits the bin, so there is nothing to draw; check the units")
    return plans


def _print(plans: Sequence[Plan], flags: PackFlags, doubts: Sequence[str]) -> None:
    warnings = list(dict.fromkeys(doubts))
    warnings += [f"order {plan.order.id}: {each}" for plan in plans for each in _warnings(plan)]
    notes = sys.stderr if flags.json else sys.stdout
    for line in dict.fromkeys(describe_rules(plan.order) for plan in plans):
        print(line, file=notes)
    if flags.json:
        output.print_json(as_json(plans) | {"warnings": warnings})
    else:
        text = "".join("\n" + "\n".join(as_text(plan)) + "\n" for plan in plans)
        encoding = notes.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="")
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _warnings(plan: Plan) -> Iterable[str]:
    order = plan.order
    fill = max((load.utilisation for load in plan.bins), default=0)
    if order.boxes and fill < _SUSPECT_FILL:
        yield f"the fill is under {_SUSPECT_FILL:.0%}; are the bin and the boxes in the same unit?"
    if plan.unplaced:
        yield f"{len(plan.unplaced)} of {len(order.boxes)} boxes fit no bin, and are unplaced"
    weightless = sum(box.weight == 0 for box in order.boxes)
    if weightless and weights_matter(order.rules, order.boxes):
        yield f"{weightless} of {len(order.boxes)} boxes weigh 0, so no limit holds them back"
