"""Prints the table of docs/performance.md: python -m benchmarks --help"""

import tyro

from benchmarks import (
    adapters,
    cameras,
    drive,
    orders,
    pack,
    rigid,
    starts,
    store,
    tasks,
    threads,
    training,
    view,
)
from benchmarks.figure import Inputs

SECTIONS = {
    "driving": drive,
    "datasets": store,
    "robots": rigid,
    "tasks": tasks,
    "cameras": cameras,
    "packing": pack,
    "orders": orders,
    "threads": threads,
    "starts": starts,
    "training": training,
    "adapters": adapters,
    "viewing": view,
}


def main(
    inputs: tyro.conf.OmitArgPrefixes[Inputs], only: tuple[str, ...] = tuple(SECTIONS)
) -> None:
    """Measure speed and memory. Run nothing else on the machine meanwhile."""
    print("| | worldbatch | beside |\n|---|---|---|")
    for section in only:
        print(f"| **{section.capitalize()}** | | |")
        for figure in SECTIONS[section].figures(inputs):
            print(f"| {' | '.join(figure)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
