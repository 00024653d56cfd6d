"""A road's reference line, and the piecewise cubics that run along it.

A point or a direction is a complex number x + iy here, in metres.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from worldbatch.drive.formats.opendrive.xml import Element
from worldbatch.drive.scene.fields import MAX_COORDINATE, Floats
from worldbatch.drive.scene.lane_graph import Points

MAX_ROAD_LENGTH = 100_000.0  # metres

_MISFIT = 1.0  # metres by which a geometry may miss the next, or the end of its road
_MOST_TURN = 100.0  # radians, of one arc or spiral
_TABLE_STEP = 0.25  # metres between the entries of a table of arc lengths
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)

# Takes ascending metres from a geometry's start. Returns points and headings in its own frame.
_Curve = Callable[[Floats], tuple[Points, Floats]]


class Cubics:
    """Records of a + b ds + c ds² + d ds³, each valid up to the next. With none, it is 0."""

    def __init__(self, records: Sequence[Element], start: str = "s", origin: float = 0.0) -> None:
        rows = [[each.number(name) for name in (start, "a", "b", "c", "d")] for each in records]
        self._table = np.array(sorted(rows, key=lambda row: row[0]) or [[0.0] * 5])
        self._table[:, 0] += origin

    @property
    def first(self) -> float:
        """The s at which the first record starts."""
        return float(self._table[0, 0])

    def __call__(self, s: Floats) -> Floats:
        """Before the first record, its first value holds."""
        index = np.maximum(self._table[:, 0].searchsorted(s, side="right") - 1, 0)
        start, a, b, c, d = self._table[index].T
        ds = np.maximum(s - start, 0)
        return np.asarray(a + ds * (b + ds * (c + ds * d)))


class _Geometry(NamedTuple):
    element: Element
    s: float
    length: float
    start: complex
    heading: float
    curve: _Curve

    def poses(self, s: Floats) -> tuple[Points, Floats]:
        points, headings = self.curve(s - self.s)
        return self.start + points * np.exp(1j * self.heading), self.heading + headings


class ReferenceLine:
    """A road's <planView>, with its elevation and superelevation."""

    def __init__(self, road: Element) -> None:
        self.length = _length(road)
        elements = road.find_all("planView", "geometry")
        if not elements:
            raise road.error("has no <planView> with a <geometry>")
        every = sorted(map(_geometry, elements), key=lambda geometry: geometry.s)
        self._geometries = [each for each in every if each.length > 0] or every[:1]
        _check_continuity(self._geometries, self.length)
        self._starts = np.array([each.s for each in self._geometries[1:]])
        self._elevation = Cubics(road.find_all("elevationProfile", "elevation"))
        self._roll = Cubics(road.find_all("lateralProfile", "superelevation"))

    def frames(self, s: Floats) -> tuple[Floats, Floats]:
        """Return the points [n, 3] at ascending s, and the unit vectors along t there."""
        bounds = [0, *s.searchsorted(self._starts), len(s)]
        parts = [
            geometry.poses(s[start:end])
            for geometry, (start, end) in zip(
                self._geometries, itertools.pairwise(bounds), strict=True
            )
            if start < end
        ]
        points, headings = map(np.concatenate, zip(*parts, strict=True))
        roll = self._roll(s)
        left = 1j * np.exp(1j * headings) * np.cos(roll)
        return (
            np.column_stack([points.real, points.imag, self._elevation(s)]),
            np.column_stack([left.real, left.imag, np.sin(roll)]),
        )


def _length(element: Element) -> float:
    length = element.number("length")
    if not 0 <= length <= MAX_ROAD_LENGTH:
        raise element.error(f"length is {length:g}; it must be from 0 to {MAX_ROAD_LENGTH:,.0f} m")
    return length


def _check_continuity(geometries: Sequence[_Geometry], length: float) -> None:
    first = geometries[0]
    last = geometries[-1]
    if abs(first.s) > _MISFIT:
        raise first.element.error(f"s is {first.s:g}, but a road starts at 0")
    for before, after in itertools.pairwise(geometries):
        if not abs(before.s + before.length - after.s) <= _MISFIT:
            end = before.s + before.length
            raise after.element.error(f"s is {after.s:g}, but the one before ends at {end:g}")
        gap = abs(before.poses(np.array([after.s]))[0].item() - after.start)
        if not gap <= _MISFIT:
            raise after.element.error(f"starts {gap:.3g} m from the end of the one before")
    if abs(last.s + last.length - length) > _MISFIT:
        raise last.element.error(f"ends at s={last.s + last.length:g} of the road's {length:g} m")


def _geometry(element: Element) -> _Geometry:
    length = _length(element)
    shapes = [child for child in element.children if child.tag in _CURVES]
    if len(shapes) != 1:
        found = " and ".join(map(str, element.children[:2])) or "nothing"
        raise element.error(f"holds {found}; expected one of {', '.join(_CURVES)}")
    start = complex(element.number("x"), element.number("y"))
    if abs(start) > MAX_COORDINATE:
        raise element.error(f"x and y must be within {MAX_COORDINATE:g} m")
    curve = _CURVES[shapes[0].tag](shapes[0], max(length, 1e-12))
    return _Geometry(element, element.number("s"), length, start, element.number("hdg"), curve)


def _curvature(element: Element, name: str, length: float) -> float:
    curvature = element.number(name)
    if abs(curvature) * length > _MOST_TURN:
        raise element.error(f"{name} is {curvature:g}, which winds by over {_MOST_TURN:g} radians")
    return curvature


def _arc(curvature: float, ds: Floats) -> tuple[Points, Floats]:
    """The chord has the length ds sinc(κ ds / 2), which holds on a straight line too."""
    turn = curvature * ds
    return ds * np.sinc(turn / (2 * np.pi)) * np.exp(0.5j * turn), turn


def _spiral(element: Element, length: float) -> _Curve:
    """Return a clothoid, whose Fresnel integrals are taken by Gauss-Legendre quadrature."""
    first = _curvature(element, "curvStart", length)
    rate = (_curvature(element, "curvEnd", length) - first) / length

    def heading(ds: Floats) -> Floats:
        return ds * (first + rate * ds / 2)

    def curve(ds: Floats) -> tuple[Points, Floats]:
        knots = np.union1d(ds, np.arange(0, max(ds[-1], 1)))
        halves = np.diff(knots) / 2
        nodes = (knots[:-1] + halves)[:, None] + halves[:, None] * _NODES
        points = np.append(0, (np.exp(1j * heading(nodes)) @ _WEIGHTS * halves).cumsum())
        return points[knots.searchsorted(ds)] - points[knots.searchsorted(0)], heading(ds)

    return curve


def _cubic(coefficients: Points, last: float, length: float, stretch: bool) -> _Curve:
    """Return u(p) + i v(p) by arc length, for p up to `last`.

    With `stretch`, the curve ends at `last` whatever its stated length.
    """
    slope = coefficients[1:] * (1, 2, 3)

    def curve(ds: Floats) -> tuple[Points, Floats]:
        table = np.linspace(0, last, int(length / _TABLE_STEP) + 16)
        moves = np.diff(np.polyval(coefficients[::-1], table))
        arcs = np.append(0, np.abs(moves).cumsum())
        p = np.interp(ds * (arcs[-1] / length if stretch else 1), arcs, table)
        # A curve may have no speed at its very ends, and so no direction.
        tangent = np.polyval(slope[::-1], p.clip(1e-9 * last, (1 - 1e-9) * last))
        return np.polyval(coefficients[::-1], p).astype(np.complex128), np.asarray(
            np.angle(tangent)
        )

    return curve


def _poly3(element: Element, length: float) -> _Curve:
    v = np.array([element.number(name) for name in "abcd"])
    return _cubic(np.array([0, 1, 0, 0]) + 1j * v, length, length, stretch=False)


def _param_poly3(element: Element, length: float) -> _Curve:
    pairs = [complex(element.number(f"{name}U"), element.number(f"{name}V")) for name in "abcd"]
    p_range = element.choice("pRange", ("arcLength", "normalized"), "normalized")
    last = length if p_range == "arcLength" else 1.0
    coefficients = np.array(pairs)
    drawn = np.abs(np.diff(np.polyval(coefficients[::-1], np.linspace(0, last, 65)))).sum()
    if not abs(drawn - length) <= _MISFIT + length / 4:
        raise element.error(f"is {drawn:.4g} m long with pRange={p_range}, and not {length:.4g} m")
    return _cubic(coefficients, last, length, stretch=True)


_CURVES: dict[str, Callable[[Element, float], _Curve]] = {
    "line": lambda element, _: functools.partial(_arc, 0.0),
    "arc": lambda element, length: functools.partial(
        _arc, _curvature(element, "curvature", length)
    ),
    "spiral": _spiral,
    "poly3": _poly3,
    "paramPoly3": _param_poly3,
}
