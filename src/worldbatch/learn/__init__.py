"""One PPO trainer for every task. Start at `ppo`, the algorithm, or `trainer`, a whole run.

Importing this package, `config`, `signature`, `network_spec` or `memory` loads no torch.
"""

from worldbatch.util.errors import require


def require_torch() -> None:
    """Raise an error that names the extra `train`, unless checkpoints can be loaded."""
    require("torch", "train")
    require("safetensors", "train")
