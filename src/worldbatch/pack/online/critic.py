"""The learnt value at the end of a short rollout: the critic that was trained with a shipped score.

It knows only the setting that it was trained in. Elsewhere rollouts play on until they are stuck.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from worldbatch.jit.tables import Floats, Ints
from worldbatch.pack.online.score import CLIP, SCORES, score_name
from worldbatch.pack.options import PackOptions

_SETTING = "bin", "bins", "stability", "min_item", "max_item", "item_step"


@dataclass(frozen=True)
class Critic:
    """A Deep Sets encoder of the candidates, and an MLP of that beside the summary.

    Attributes:
        weights: Those of a checkpoint, by its names, with the value as a share of the bin.
    """

    weights: Mapping[str, Floats]

    def share_to_come(self, features: Floats, counts: Ints, summaries: Floats) -> Floats:
        """Return the share of the bin that each row can expect to fill from now on.

        Args:
            features: `[rows, features, slots]`.
            counts: How many slots of each row are filled, which is at least one.
            summaries: `[rows, features]`.
        """
        rows, slots = np.nonzero(np.arange(features.shape[2]) < counts[:, None])
        candidates = self._normalised(features[rows, :, slots], part=0)
        encoded = self._linear(candidates, "critic.encoder.parts.0.linear")
        pooled = np.maximum.reduceat(encoded, counts.cumsum() - counts).clip(0)
        hidden = np.hstack([pooled, self._normalised(summaries, part=1)])
        for layer in "critic.layers.0", "critic.layers.2":
            hidden = self._linear(hidden, layer).clip(0)
        return self._linear(hidden, "value")[:, 0]

    def _normalised(self, inputs: Floats, part: int) -> Floats:
        mean, scale = (self.weights[f"normaliser.moments.{part}.{n}"] for n in ("mean", "scale"))
        return np.asarray(((inputs - mean) * scale).clip(-CLIP, CLIP))

    def _linear(self, inputs: Floats, name: str) -> Floats:
        return inputs @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]


def critic_file(name: str) -> str:
    return f"{name}-critic.npz"


def shipped_critic(options: PackOptions) -> Critic | None:
    """Return the critic that was trained with these options, if one is shipped."""
    is_usual = all(getattr(options, name) == getattr(PackOptions, name) for name in _SETTING)
    if not is_usual or not options.items or options.rotation == "all":
        return None
    return _read(score_name(options.items, options.rotation))


@functools.cache
def _read(name: str) -> Critic | None:
    path = SCORES / critic_file(name)
    if not path.exists():
        return None
    with np.load(path) as arrays:
        return Critic(dict(arrays))
