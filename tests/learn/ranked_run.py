"""Run by `torchrun`: trains, resumes, and leaves what each rank saw beside the run."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file

import worldbatch as wb
from worldbatch.learn import cloning

cloning._ROLLOUTS = 1
folder = Path(sys.argv[1])
settings = {"steps": 6000, "batch_size": 512, "minibatch_size": 128, "towns": 1, "num_envs": 64}
settings |= {"learner": sys.argv[2], "anchor_weight": 0.1}
wb.train("drive", folder / "whole", quiet=True, **settings)
wb.train("drive", folder / "run", callback=lambda line: line["iteration"] < 2, **settings)
weights = wb.train("drive", folder / "run", resume=True).agent.state_dict()
save_file({name: each.clone() for name, each in weights.items()}, folder / os.environ["RANK"])
