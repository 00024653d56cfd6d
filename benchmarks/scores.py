"""Trains and evaluates the recipes of scores.toml, and prints each score's median over the seeds.

    python -m benchmarks.scores --data data/ --out runs/scores --only go2 pct1

Budgets are in steps, so other work may run beside it. Finished runs and reports are reused.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import myo_sim
import tyro

RECIPES: dict[str, dict[str, Any]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def main(
    data: Path,
    out: Path,
    only: tuple[str, ...] = tuple(RECIPES),
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """The head of scores.toml says what the folder `data` holds."""
    out.mkdir(parents=True, exist_ok=True)
    for name in only:
        recipe = RECIPES[name]
        if "load_spec" in recipe:
            myo_sim.load_spec(**recipe["load_spec"]).to_zip(str(out / f"{name}.mjz"))
        runs = [dict(reports(name, seed, data, out)) for seed in seeds]
        for case in recipe["eval"]:
            for metric in recipe["metrics"]:
                values = [run[case][metric] for run in runs]
                each = ", ".join(f"{value:.4g}" for value in values)
                print(f"{name}, {case}: {metric} {statistics.median(values):.4g} ({each})")


def reports(name: str, seed: int, data: Path, out: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    recipe = RECIPES[name]
    run = out / f"{name}-{seed}"
    paths = {"data": data, "myo_sim": myo_sim.MODELS_DIR, "spec": out / f"{name}.mjz"}

    def worldbatch(command: str, flags: str, *more: str | Path) -> bytes:
        words = [word.format_map(paths) for word in shlex.split(flags)]
        program = [sys.executable, "-m", "worldbatch", command, recipe["task"], "--threads", "1"]
        return subprocess.check_output([*program, *words, *more])

    files = {case: run / f"{case}.json" for case in recipe["eval"]}
    if not any(file.exists() for file in files.values()):
        worldbatch("train", f"{recipe['train']} --seed {seed} --resume auto --quiet", "--out", run)
    for case, file in files.items():
        if not file.exists():
            file.write_bytes(worldbatch("eval", recipe["eval"][case], "--json", "--policy", run))
        report = json.loads(file.read_bytes())
        yield case, report | report.get("realism", {})


if __name__ == "__main__":
    tyro.cli(main)
