"""How much one scene may hold, so that a small file cannot ask for much memory or time."""

from worldbatch.util.errors import InputError

# Each is some hundred times what a Waymo scene needs.
MAX_OBJECTS = 50_000
MAX_STATES = 2_000_000  # objects times steps, and lights times steps
MAX_ROADS = 100_000
MAX_POINTS = 2_000_000  # of all roads together

# These hold for a scene from arrays too, once it is prepared for stepping.
MAX_INDEXED = 2**16 - 1  # objects, and segments of lanes and edges; tables have 16-bit indices
MAX_PAIRS = 5_000_000  # of lanes, lights and signs that are near one another
MAX_TABLE = 50_000_000  # entries of the road grid's lists, and of the stop lines' colours


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{what}: {count:,} is more than the limit of {limit:,}")


def check_logs(objects: int, steps: int) -> None:
    check_limit("objects", objects, MAX_OBJECTS)
    check_limit("objects times steps", objects * steps, MAX_STATES)
