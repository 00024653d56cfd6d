"""Adds a fixture for each format's newest version: python -m tests.released.record

Run it with the release that is to be pinned. It replaces no fixture.
"""

import dataclasses
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import worldbatch as wb
from tests.drive.formats.writers import encode, scenario, shard
from tests.drive.scene_files import write_scene
from worldbatch.core import registry
from worldbatch.core.metrics import Scorer
from worldbatch.drive import convert
from worldbatch.drive.store import format as store_format
from worldbatch.evaluate import evaluate
from worldbatch.learn import checkpoint
from worldbatch.learn.pytorch import export
from worldbatch.pack import Box, Packer
from worldbatch.rigid.legged.scene import BUNDLED
from worldbatch.rigid.legged.scoring import LeggedScorer

FORMATS = Path(__file__).with_name("formats")
TINY = {"num_envs": 8, "batch_size": 64, "minibatch_size": 32, "threads": 1, "quiet": True}

# By file name, a packer's settings and its boxes.
PACKERS = {
    "pallets": (
        {"bin": (1200, 800, 1000), "bins": 2, "rotation": True, "max_weight": 300},
        [Box((200 + 70 * (n % 5), 610 - 90 * (n % 4), 250), 5 + n, max_load=80) for n in range(12)],
    ),
    "cells": (
        {"items": "cut2", "budget": 0},
        [Box((2 + n % 4, 5 - n % 3, 2 + n % 2)) for n in range(12)],
    ),
    # Each box has the support that it needs, but the last one would tip the stack.
    "overhanging": (
        {"bin": (691, 400, 1200)},
        [Box((length, 400, 200), kg) for length, kg in [(301, 1), (400, 1), (530, 1), (690, 50)]],
    ),
}


def write_sources(folder):
    """Write the scenes that the stores were converted from."""
    write_scene(folder / "a.json")
    (folder / "b.tfrecord").write_bytes(shard(encode(scenario(steps=12))))
    return [folder / "a.json", folder / "b.tfrecord"]


def record_store(path, scratch):
    convert(write_sources(scratch), path)
    (path / ".lock").unlink(missing_ok=True)


def record_drive(path, scratch):
    settings = {"towns": 1, "hidden": (8,), "action_type": "continuous"}
    keep(wb.train("drive", scratch, steps=512, **settings, **TINY), path)


def record_legged(path, scratch):
    """The robot's joints are damped, so that what the task makes of that shows in the scores."""
    model = scratch / "damped.xml"
    model.write_text(BUNDLED.read_text().replace("armature=", 'damping="2" armature='))
    network = {"hidden": (32, 32), "critic_hidden": (16,)}
    record_skilled("legged", path, scratch, steps=1_200_000, model=model, **network)


def record_pack(path, scratch):
    batch = {"num_envs": 256, "batch_size": 8192}
    record_skilled("pack", path, scratch, steps=200_000, critic_hidden=(8,), **batch)


def record_skilled(task, path, scratch, **settings):
    """Learn the task well enough that other rules would show, and then shrink the batch."""
    skilled = wb.train(task, scratch / "skilled", threads=1, quiet=True, **settings)
    gentle = {"learning_rate": 1e-5, "muon_rate": 1e-5}
    keep(wb.train(task, scratch / "run", init_from=skilled.path, steps=256, **gentle, **TINY), path)


def keep(trained, path):
    shutil.copytree(trained.path, path / "checkpoints" / trained.path.name)
    shutil.copy(trained.path.parents[1] / "log.jsonl", path)
    record_actions(path)
    record_scores(path)


def record_actions(path):
    policy = wb.load_policy(path, deterministic=True)
    env = policy.make_env(num_envs=32)
    obs, info = env.reset(seed=0)
    for _ in range(5):  # every bin starts alike
        obs, *_, info = env.step(policy(obs, info))
    np.savez_compressed(path / "expected.npz", obs=obs, actions=policy(obs))


def record_scores(path):
    (path / "scores.json").write_text(json.dumps(scores(path), indent=2) + "\n")


def scores(path):
    """Return what a policy scores in the env that its checkpoint describes."""
    policy = wb.load_policy(path, deterministic=True)
    options = policy.env_options(num_envs=64, episode_length=150, threads=1)
    env = registry.task(policy.manifest.env.task).env
    if env.scorer is LeggedScorer:  # the first release counted standing in its tracking errors
        env = type(env.__name__, (env,), {"scorer": Scorer})
    report = evaluate(env, options, policy.attach)
    # The first release gave the share of cars, where later ones give that of encounters.
    rates = (name for name in report.per if name.endswith("_rate"))
    return report.means | {name: float((report.samples[name] > 0).mean()) for name in rates}


def record_export(path, _):
    export.export(wb.load_policy(FORMATS / f"legged-checkpoint-{checkpoint.VERSION}"), path)


def record_packers(path, _):
    path.mkdir()
    facts = {}
    for name, (settings, boxes) in PACKERS.items():
        packer = Packer(**settings)
        assert all(map(packer.place, boxes))
        packer.save(path / f"{name}.json")
        facts[name] = packer_facts(packer)
    (path / "expected.json").write_text(json.dumps(facts) + "\n")


def packer_facts(packer):
    return {
        "open_bins": packer.open_bins,
        "utilisation": packer.utilisation,
        "placements": [dataclasses.astuple(each) for each in packer.placements],
    }


if __name__ == "__main__":
    recorders = {
        f"store-{store_format.VERSION}": record_store,
        f"checkpoint-{checkpoint.VERSION}": record_drive,
        f"legged-checkpoint-{checkpoint.VERSION}": record_legged,
        f"pack-checkpoint-{checkpoint.VERSION}": record_pack,
        f"export-{export.VERSION}": record_export,
        "packer-1": record_packers,
    }
    for name, record in recorders.items():
        if not (FORMATS / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                record(FORMATS / name, Path(scratch))
