"""Keeps a run's learning curves in bounded memory, and draws them."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from worldbatch import view

_MOST_POINTS = 200
_PANEL = (400, 250)
_COLUMNS = 3
_MARGINS = (62, 44, 22, 40)  # left, top, right and bottom of a panel's plot
_FINE = 2  # drawn this much larger and then reduced, since Pillow does not smooth lines
_INK = "#333a45"
_GRID = "#e3e6eb"
_LINE = "#2563eb"


class Curves:
    """Lines of the log, merged into points that each cover the same number of iterations.

    Attributes:
        episode_figures: The names of the figures that are means over episodes.
    """

    def __init__(self) -> None:
        self.episode_figures: list[str] = []
        self._points: list[Counter[tuple[str, str]]] = []
        self._lines = 0
        self._lines_a_point = 1

    def add(self, line: Mapping[str, float]) -> None:
        if self._lines % self._lines_a_point == 0:
            if len(self._points) == _MOST_POINTS:
                for first, second in zip(self._points[::2], self._points[1::2], strict=True):
                    first.update(second)
                self._points = self._points[::2]
                self._lines_a_point = 2 * self._lines_a_point
            self._points.append(Counter())
        self._lines += 1
        for name, value in line.items():
            of_episodes = name.startswith("episode_")
            if of_episodes and name not in self.episode_figures:
                self.episode_figures.append(name)
            weight = line["episodes"] if of_episodes else 1
            self._points[-1].update({(name, "sum"): value * weight, (name, "weight"): weight})

    def recent(self, name: str) -> float:
        """Return a figure's mean over the last twentieth of the run, or NaN."""
        points = self._points[-(len(self._points) // 20 + 1) :]
        weight = sum(point[name, "weight"] for point in points)
        return sum(point[name, "sum"] for point in points) / weight if weight else math.nan

    def draw(self, path: Path) -> None:
        names = [*self.episode_figures, "entropy", "value_loss", "kl", "samples_per_second"]
        curves = {name: curve for name in names if len(curve := self._curve(name))}
        width, height = (_FINE * side for side in _PANEL)
        image = Image.new(
            "RGB", (_COLUMNS * width, math.ceil(max(len(curves), 1) / _COLUMNS) * height), "white"
        )
        for index, (name, curve) in enumerate(curves.items()):
            line, column = divmod(index, _COLUMNS)
            image.paste(_panel(name, curve), (column * width, line * height))
        view.save_picture(np.array(image.reduce(_FINE)), path)

    def _curve(self, name: str) -> np.ndarray:
        """Return `[points, 2]` of steps and values."""
        return np.array(
            [
                [point[each, "sum"] / point[each, "weight"] for each in ("steps", name)]
                for point in self._points
                if point[name, "weight"]
            ]
        )


def _panel(name: str, curve: np.ndarray) -> Image.Image:
    image = Image.new("RGB", (_FINE * _PANEL[0], _FINE * _PANEL[1]), "white")
    pen = ImageDraw.Draw(image)
    font = ImageFont.load_default(12 * _FINE)
    left, top, right, bottom = (_FINE * margin for margin in _MARGINS)
    right = image.width - right
    bottom = image.height - bottom
    gap = 6 * _FINE
    steps, values = curve.T
    x_ticks = _ticks(0, steps.max())
    y_ticks = _ticks(values.min(), values.max())
    for tick, y in zip(y_ticks, np.linspace(bottom, top, len(y_ticks)), strict=True):
        pen.line([left, y, right, y], _GRID, _FINE)
        pen.text((left - gap, y), spell(tick), _INK, font, "rm")
    for tick, x in zip(x_ticks, np.linspace(left, right, len(x_ticks)), strict=True):
        pen.text((x, bottom + gap), spell(tick) if tick else "0 steps", _INK, font, "ma")
    xs = np.interp(steps, x_ticks[[0, -1]], [left, right])
    ys = np.interp(values, y_ticks[[0, -1]], [bottom, top])
    pen.line(np.column_stack([xs, ys]).ravel().tolist(), _LINE, 2 * _FINE, joint="curve")
    title = f"{name.replace('_', ' ')}: {spell(values[-1])}"
    pen.text((left, top - 2 * gap), title, _INK, ImageFont.load_default(15 * _FINE), "ls")
    return image


def _ticks(low: float, high: float) -> np.ndarray:
    """Return round numbers at equal distances that span a range."""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        low = low - 1
        high = high + 1
    decade = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(n * decade for n in (1, 2, 5, 10) if (high - low) / (n * decade) <= 5)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step


def spell(number: float) -> str:
    """Return a number in three digits, as in 0.0123 or 4.5M."""
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(number) >= 0.9995 * size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"
