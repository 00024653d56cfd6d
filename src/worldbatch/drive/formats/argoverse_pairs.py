"""Pairs an Argoverse 2 scenario with its map, which is another file in the same folder."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from worldbatch.drive.formats import argoverse_map
from worldbatch.drive.formats.files import read_head

PARQUET_MAGIC = b"PAR1"

_NAME = re.compile(r"(?:scenario|log_map_archive)_(.+?)\.(?:parquet|json)(?:\.gz)?")
_MAX_SEARCHED = 32  # files; in a larger folder only names pair them


def map_of(scenario: Path, scenario_id: str) -> Path | None:
    for id in (_id_in(scenario), scenario_id):
        if id and (found := _named(scenario, f"log_map_archive_{id}.json")):
            return found
    pair = _lone_pair(scenario.parent)
    return pair[1] if pair and _id_in(pair[1]) is None else None


def scenario_of(map: Path) -> Path | None:
    if (id := _id_in(map)) and (found := _named(map, f"scenario_{id}.parquet")):
        return found
    pair = _lone_pair(map.parent)
    return pair[0] if pair and not (id and _id_in(pair[0])) else None


def _id_in(path: Path) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match[1] if match else None


def _named(sibling: Path, name: str) -> Path | None:
    with suppress(OSError, ValueError):  # an id from a file need not make a name
        paths = sibling.with_name(name), sibling.with_name(name + ".gz")
        return next((path for path in paths if path.is_file()), None)
    return None


def _lone_pair(folder: Path) -> tuple[Path, Path] | None:
    """Return the scenario and the map of a folder that has just one of each, by their content."""
    with suppress(OSError):
        paths = list(islice(folder.iterdir(), _MAX_SEARCHED + 1))
        if len(paths) <= _MAX_SEARCHED:
            heads = {path: read_head(path) for path in paths if path.is_file()}
            scenarios = [path for path, head in heads.items() if head.startswith(PARQUET_MAGIC)]
            maps = [path for path, head in heads.items() if argoverse_map.recognises(head)]
            if len(scenarios) == len(maps) == 1:
                return scenarios[0], maps[0]
    return None
