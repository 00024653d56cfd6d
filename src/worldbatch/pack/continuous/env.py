"""The packing environment with continuous sizes."""

import numpy as np
from numpy.typing import NDArray

from worldbatch.core.blueprint import Blueprint
from worldbatch.pack import drawing, training
from worldbatch.pack.continuous import blueprint
from worldbatch.pack.env import BasePackEnv
from worldbatch.pack.items import sizes_of
from worldbatch.pack.options import ContinuousOptions
from worldbatch.pack.tables import StackField
from worldbatch.view import Frames, Picture

_CORNER = [StackField.X, StackField.Y, StackField.BASE]
_FAR_CORNER = [StackField.X_END, StackField.Y_END, StackField.TOP]


class ContinuousEnv(BasePackEnv):
    """Online 3D bin packing with sizes of any length. An action picks one of the candidates."""

    options_type = ContinuousOptions
    options: ContinuousOptions
    training = training.CONTINUOUS

    @classmethod
    def describe(cls, options: ContinuousOptions) -> Blueprint:
        return blueprint.describe(options)

    def items(self) -> NDArray[np.float64]:
        """Return the size of each row's next item, `[rows, 1, 3]`."""
        return blueprint.Scale(self.options.bin).decode(sizes_of(self.read("items")[0]))

    def boxes(self) -> list[NDArray[np.float64]]:
        """Return each row's boxes: x, y, z and the size as rotated."""
        return self._decoded(*self.read("stack", "count"))

    def candidates(self) -> list[NDArray[np.float64]]:
        """Return the box that each legal action of each row would add, as `boxes` does."""
        return self._decoded(*self.read("candidates", "candidate_count"))

    def render(self) -> Frames:  # type: ignore[override]
        """Return one frame a row."""
        stacks, counts, filled = self.read("stack", "count", "filled")

        def picture(row: int) -> Picture:
            (boxes,) = self._decoded(stacks[[row]], counts[[row]])
            caption = f"{counts[row]} items   {filled[row]:.1%}"
            corners, sizes = np.hsplit(boxes, 2)
            return drawing.picture([self.options.bin], corners, sizes, caption)

        return Frames(self.num_envs, picture)

    def _counted(self) -> tuple[str, ...]:
        return *super()._counted(), "rects_dropped"

    def _decoded(
        self, cuboids: NDArray[np.int32], counts: NDArray[np.int32]
    ) -> list[NDArray[np.float64]]:
        corners = cuboids[:, _CORNER, : counts.max()]
        sizes = cuboids[:, _FAR_CORNER, : counts.max()] - corners
        boxes = blueprint.Scale(self.options.bin).decode(np.hstack([corners, sizes]))
        return [row.T[:count] for row, count in zip(boxes, counts, strict=True)]
