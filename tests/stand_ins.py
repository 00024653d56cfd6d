"""Small files in the place of those that the docs' commands take from the reader."""

import gzip
import math
import shutil
from pathlib import Path

import torch

from docs.generate import ROOT
from tests.drive.formats import xodr
from tests.drive.formats.writers import write_argoverse
from tests.drive.scene_files import write_scene
from worldbatch.adapters.weights.networks import GPUDriveNetwork, PufferDriveNetwork
from worldbatch.learn.checkpoint import SHIPPED

PACKAGE = ROOT / "src/worldbatch"


def scenes(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in "ab":
        write_scene(folder / f"tfrecord-{name}.json")


def argoverse(folder):
    folder.mkdir(parents=True)
    write_argoverse(folder)


def ring_road(path, radius=300):
    length = 2 * math.pi * radius
    ring = xodr.road(
        xodr.link("predecessor", 1, "end"),
        xodr.link("successor", 1, "start"),
        plan=xodr.geometry(xodr.tag("arc", curvature=1 / radius), length),
        lanes=xodr.section([xodr.lane(1, before=1, after=1)], [xodr.lane(-1, before=-1, after=-1)]),
        length=length,
    )
    path.write_bytes(gzip.compress(xodr.document(ring).encode()))


def pufferdrive_weights(path):
    weights = PufferDriveNetwork(91).state_dict().values()
    path.write_bytes(b"".join(each.numpy().tobytes() for each in weights))


WRITERS = {
    "waymo/": scenes,
    "waymo/training/": scenes,
    "validation/": scenes,
    "Town01.xodr.gz": ring_road,
    "av2/train/": argoverse,
    "examples/": lambda path: shutil.copytree(ROOT / "examples", path),
    "src/worldbatch/policies/": lambda path: shutil.copytree(SHIPPED, path),
    "runs/a": lambda path: shutil.copytree(SHIPPED / "drive", path),
    "go1.xml": lambda path: shutil.copy(PACKAGE / "rigid/legged/pup.xml", path),
    "order.csv": lambda path: shutil.copy(ROOT / "examples/office.csv", path),
    "cut_2.pt": lambda path: torch.save([[[2, 3, 4], [5, 5, 2]]] * 3, path),
    "gpudrive.pt": lambda path: torch.save(GPUDriveNetwork(16, 24, False).state_dict(), path),
    "pufferdrive.bin": pufferdrive_weights,
}


def write_those_named_in(code):
    """Write into the working folder."""
    for name, write in WRITERS.items():
        if name in code:
            write(Path(name))
