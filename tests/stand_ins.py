"""Small files in the place of those that the docs' commands take from the reader."""

import shutil
from pathlib import Path

import torch

from docs.generate import ROOT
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


def pufferdrive_weights(path):
    weights = PufferDriveNetwork(91).state_dict().values()
    path.write_bytes(b"".join(each.numpy().tobytes() for each in weights))


WRITERS = {
    "waymo/": scenes,
    "waymo/training/": scenes,
    "validation/": scenes,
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
