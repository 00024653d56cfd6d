"""Adds a fixture for each format's newest version: python -m tests.released.record"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import worldbatch as wb
from tests.drive.formats.writers import encode, scenario, shard
from tests.drive.scene_files import write_scene
from worldbatch.drive import convert
from worldbatch.drive.store import layout
from worldbatch.learn import checkpoint

FORMATS = Path(__file__).with_name("formats")
TINY = {"towns": 1, "num_envs": 8, "batch_size": 64, "minibatch_size": 32, "hidden": (8,)}


def write_sources(folder):
    """Write the scenes that the stores were converted from."""
    write_scene(folder / "a.json")
    (folder / "b.tfrecord").write_bytes(shard(encode(scenario(steps=12))))
    return [folder / "a.json", folder / "b.tfrecord"]


def record_store(path, scratch):
    convert(write_sources(scratch), path)
    (path / ".lock").unlink(missing_ok=True)


def record_checkpoint(path, scratch):
    trained = wb.train(
        "drive", scratch, steps=512, action_type="continuous", threads=1, quiet=True, **TINY
    )
    shutil.copytree(trained.path, path / trained.path.relative_to(scratch))
    policy = wb.load_policy(path, deterministic=True)
    obs, _ = policy.make_env(num_envs=32).reset(seed=0)
    np.savez_compressed(path / "expected.npz", obs=obs, actions=policy(obs))


if __name__ == "__main__":
    for name, record in [
        (f"store-{layout.VERSION}", record_store),
        (f"checkpoint-{checkpoint.VERSION}", record_checkpoint),
    ]:
        if not (FORMATS / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                record(FORMATS / name, Path(scratch))
