"""GPUDrive's Python interface, on top of `preset="gpudrive"`. It needs the extra `train`."""

from worldbatch.util.errors import require

require("torch", "train")

from worldbatch.adapters.gpudrive.absent import NAMES, Absent  # noqa: E402
from worldbatch.adapters.gpudrive.config import EnvConfig, RenderConfig, RenderMode  # noqa: E402
from worldbatch.adapters.gpudrive.dataset import SceneDataLoader  # noqa: E402
from worldbatch.adapters.gpudrive.env import GPUDriveTorchEnv  # noqa: E402
from worldbatch.adapters.gpudrive.visualizer import img_from_fig  # noqa: E402

__all__ = [
    "EnvConfig",
    "GPUDriveTorchEnv",
    "RenderConfig",
    "RenderMode",
    "SceneDataLoader",
    "img_from_fig",
]


def __getattr__(name: str) -> Absent:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Absent(name, NAMES[name])
