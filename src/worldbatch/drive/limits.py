"""How much one scene may hold, so that a small file cannot ask for much memory or time."""

from worldbatch.core.errors import InputError

# Each is some hundred times what a Waymo scene needs.
MAX_OBJECTS = 50_000
MAX_STATES = 2_000_000  # objects times steps, and lights times steps
MAX_ROADS = 100_000
MAX_POINTS = 2_000_000  # of all roads together


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is more than the limit of {limit:,}")


def check_logs(objects: int, steps: int) -> None:
    check_limit("objects", objects, MAX_OBJECTS)
    check_limit("objects times steps", objects * steps, MAX_STATES)
