"""How closely controlled agents move as their logs do: ADE, FDE and Wasserstein distances.

Everything is worked out from positions, held as `[2, objects, 2]` with the simulation above the
log, so both sides go through the same arithmetic. NaN stands where either side lacks an object.

Spacing and edge distance ignore height. With several policies, all their agents are pooled.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.batches import StepState
from worldbatch.drive.readout import Agents
from worldbatch.drive.scene import TIME_STEP, Scene
from worldbatch.drive.scene.fields import Floats, Integers
from worldbatch.drive.scene.roads import RoadType
from worldbatch.jit.compiler import host_kernel
from worldbatch.util.errors import InputError

_RUN = 32  # segments that share a bounding box, and are passed over together

BIN = 0.01  # in the quantity's own unit

# Steps across which motion is differenced. Across one, the acceleration of a log is mostly noise.
_SPAN = 5
# The unit of each quantity, and the range of its histogram.
_QUANTITIES = {
    "speed": ("m/s", 0, 200),
    "acceleration": ("m/s²", -200, 200),
    "spacing": ("m", 0, 1000),
    "edge_distance": ("m", 0, 1000),
}


class Edges:
    """The road edges of some scenes, as they were logged."""

    def __init__(self, scenes: Iterable[Scene]) -> None:
        runs = [_runs(scene) for scene in scenes]
        self._first_run = np.cumsum([0, *map(len, runs)])
        self._runs = np.concatenate(runs)
        self._boxes = np.hstack([self._runs.min(axis=(1, 2)), self._runs.max(axis=(1, 2))])

    def distances(self, points: Floats, scenes: Integers) -> Floats:
        """Return each point's distance to the edges of its scene, or infinity without any."""
        ranges = np.stack([self._first_run[scenes], self._first_run[scenes + 1]], axis=1)
        distances = np.empty(len(points))
        _to_edges(np.ascontiguousarray(points), self._runs, self._boxes, ranges, distances)
        return distances


def _runs(scene: Scene) -> Floats:
    """Return `[runs, _RUN, 2, 2]`: the ends of segments, the last repeated to fill its run."""
    lines = [road.points for road in scene.roads if road.type == RoadType.EDGE]
    pairs = [np.stack([line[:-1], line[1:]], axis=1) for line in lines]
    segments = np.concatenate([np.zeros((0, 2, 2)), *pairs])
    filling = np.repeat(segments[-1:], -len(segments) % _RUN, axis=0)
    return np.concatenate([segments, filling]).reshape(-1, _RUN, 2, 2)


def spacings(points: Floats, worlds: Integers, asked: Integers) -> Floats:
    """Return how far each point in `asked` is from the nearest other of its world, or infinity.

    The points come world by world.
    """
    ranges = np.stack(
        [np.searchsorted(worlds, worlds[asked]), np.searchsorted(worlds, worlds[asked] + 1)], axis=1
    )
    distances = np.empty(len(asked))
    _to_others(np.ascontiguousarray(points), asked, ranges, distances)
    return distances


@host_kernel
def _to_edges(points: Floats, runs: Floats, boxes: Floats, ranges: Integers, out: Floats) -> None:
    for point in range(len(points)):
        x = points[point, 0]
        y = points[point, 1]
        least = math.inf
        for run in range(ranges[point, 0], ranges[point, 1]):
            outside_x = max(boxes[run, 0] - x, x - boxes[run, 2], 0.0)
            outside_y = max(boxes[run, 1] - y, y - boxes[run, 3], 0.0)
            if outside_x**2 + outside_y**2 >= least:
                continue
            for segment in range(_RUN):
                start_x = runs[run, segment, 0, 0]
                start_y = runs[run, segment, 0, 1]
                end_x = runs[run, segment, 1, 0]
                end_y = runs[run, segment, 1, 1]
                span_x = end_x - start_x
                span_y = end_y - start_y
                to_x = x - start_x
                to_y = y - start_y
                # Maps repeat points, and so have segments of no length.
                along = (to_x * span_x + to_y * span_y) / max(span_x**2 + span_y**2, 1e-12)
                along = min(max(along, 0.0), 1.0)
                least = min(least, (to_x - along * span_x) ** 2 + (to_y - along * span_y) ** 2)
        out[point] = math.sqrt(least)


@host_kernel
def _to_others(points: Floats, asked: Integers, ranges: Integers, out: Floats) -> None:
    for place in range(len(asked)):
        own = asked[place]
        least = math.inf
        for other in range(ranges[place, 0], ranges[place, 1]):
            if other != own:
                x = points[other, 0] - points[own, 0]
                y = points[other, 1] - points[own, 1]
                least = min(least, x * x + y * y)
        out[place] = math.sqrt(least)


@dataclass(frozen=True)
class Comparison:
    """One quantity on both sides. The figures are None if it could never be measured.

    Attributes:
        samples: How many values each side has.
        distance: The 1-Wasserstein distance: how far, on average, the simulated values must be
            moved to be distributed as the logged ones.
    """

    unit: str
    samples: int
    simulated_mean: float | None
    logged_mean: float | None
    distance: float | None


class HistogramPair:
    """Counts values at the nearest multiple of `BIN`. Those out of range count at its ends."""

    def __init__(self, unit: str, least: float, most: float) -> None:
        self._unit = unit
        self._least = least
        self._most = most
        self._counts = np.zeros((2, round((most - least) / BIN) + 1), np.int64)
        self._sums = np.zeros(2)

    def add(self, values: Floats) -> None:
        """Take `[2, samples]`, simulated above logged. A pair counts only if both are finite."""
        values = values[:, np.isfinite(values).all(axis=0)]
        bins = np.rint((values.clip(self._least, self._most) - self._least) / BIN).astype(np.intp)
        for counts, own in zip(self._counts, bins, strict=True):
            np.add.at(counts, own, 1)
        self._sums += values.sum(axis=1)

    def comparison(self) -> Comparison:
        samples = int(self._counts[0].sum())
        if not samples:
            return Comparison(self._unit, 0, None, None, None)
        simulated, logged = self._counts.cumsum(axis=1) / samples
        area_between = float(np.abs(simulated - logged).sum() * BIN)
        simulated_mean, logged_mean = (self._sums / samples).tolist()
        return Comparison(self._unit, samples, simulated_mean, logged_mean, area_between)


@dataclass(frozen=True)
class Realism:
    """Displacements are in metres, and are means over agents.

    Attributes:
        agents: How many controlled agents could be compared with their logs.
        coverage: The share of their logged steps, within the episode's length, that was compared.
        average_displacement: The average displacement error (ADE) over an agent's compared steps.
        final_displacement: The final displacement error (FDE), at the last of those steps.
        min_average_displacement, min_final_displacement: minADE and minFDE over an agent's repeats.
    """

    agents: int
    coverage: float
    average_displacement: float
    final_displacement: float
    min_average_displacement: float
    min_final_displacement: float
    distributions: Mapping[str, Comparison]


class _Logs:
    """The logs and road edges of a batch. `controlled` holds places among its logged objects."""

    def __init__(self, env: DriveEnv, agents: Agents) -> None:
        scenes = {place: env.scenes[place] for place in np.unique(agents.scene).tolist()}
        self.worlds = agents.world
        self.controlled = np.flatnonzero(agents.row >= 0)
        entries = max(scene.valid.shape[1] for scene in scenes.values())
        # The extra entry stands for all that lie beyond the logs.
        self._positions = np.full((entries + 1, len(agents), 2), np.nan)
        for place, scene in scenes.items():
            own = agents.scene == place
            tracks = np.where(scene.valid[..., None], scene.position, np.nan)[agents.index[own]]
            self._positions[: tracks.shape[1], own] = tracks.swapaxes(0, 1)
        self._edges = Edges(scenes.values())
        self._edge_scenes = np.searchsorted(list(scenes), agents.scene[self.controlled])

    def at(self, entry: int) -> Floats:
        return np.asarray(self._positions[min(entry, len(self._positions) - 1)])

    def logged_steps(self, first: int, steps: int) -> int:
        """Count the entries of controlled agents in the `steps` that follow entry `first`."""
        x = self._positions[first + 1 : first + 1 + steps, self.controlled, 0]
        return int(np.isfinite(x).sum())

    def surroundings(self, positions: Floats) -> tuple[Floats, Floats]:
        """Return the spacings and edge distances of the controlled agents on both sides."""
        shared = np.flatnonzero(np.isfinite(positions[0, :, 0]))
        here = np.isin(self.controlled, shared)
        asked = np.searchsorted(shared, self.controlled[here])
        scenes = self._edge_scenes[here]
        sides = positions[:, shared]
        worlds = self.worlds[shared]
        return (
            np.stack([spacings(side, worlds, asked) for side in sides]),
            np.stack([self._edges.distances(side[asked], scenes) for side in sides]),
        )


class _Displacements:
    """ADE and FDE, held in that order, by agent for one batch and as totals."""

    def __init__(self) -> None:
        self.episodes = self.agents = self.steps = 0
        self.total = np.zeros(2)
        self.best_total = np.zeros(2)

    def begin(self, agents: int, repeat: int) -> None:
        self._sum, self._last, self._steps = np.zeros((3, agents))
        if not repeat:
            self._best = np.full((2, agents), np.nan)
            self._before_batch = self.agents, self.best_total

    def add(self, positions: Floats) -> None:
        errors = np.linalg.norm(positions[0] - positions[1], axis=1)
        seen = np.isfinite(errors)
        self._sum[seen] += errors[seen]
        self._last[seen] = errors[seen]
        self._steps += seen

    def end(self) -> None:
        seen = self._steps > 0
        errors = np.stack([self._sum[seen] / self._steps[seen], self._last[seen]])
        self.total += errors.sum(axis=1)
        self.episodes += int(seen.sum())
        self.steps += int(self._steps.sum())
        self._best[:, seen] = np.fmin(self._best[:, seen], errors)
        agents, best_total = self._before_batch
        self.agents = agents + int(np.isfinite(self._best[0]).sum())
        self.best_total = best_total + np.nansum(self._best, axis=1)


class RealismMeter:
    """Follows batches step by step, and keeps only sums and histograms of those that are over."""

    def __init__(self) -> None:
        self._histograms = {name: HistogramPair(*scale) for name, scale in _QUANTITIES.items()}
        self._displacements = _Displacements()
        self._logged_steps = 0
        self._recent: deque[Floats] = deque(maxlen=2 * _SPAN + 1)

    def begin(self, env: DriveEnv, repeat: int, step: StepState) -> None:
        if not repeat:
            self._logs = _Logs(env, step.agents[step.agents.index >= 0])
        self._logged_steps += self._logs.logged_steps(step.entry, env.options.episode_length or 0)
        self._displacements.begin(len(self._logs.controlled), repeat)
        self._recent.clear()
        self._recent.append(self._positions(step)[:, self._logs.controlled])

    def observe(self, step: StepState) -> None:
        positions = self._positions(step)
        self._recent.append(positions[:, self._logs.controlled])
        self._displacements.add(self._recent[-1])
        spacing, edge_distance = self._logs.surroundings(positions)
        self._histograms["spacing"].add(spacing)
        self._histograms["edge_distance"].add(edge_distance)
        if len(self._recent) > _SPAN:
            self._histograms["speed"].add(self._speeds(-1))
        if len(self._recent) > 2 * _SPAN:
            gain = self._speeds(-1) - self._speeds(-1 - _SPAN)
            self._histograms["acceleration"].add(gain / (_SPAN * TIME_STEP))

    def end(self) -> None:
        self._displacements.end()

    def result(self) -> Realism:
        errors = self._displacements
        if not errors.agents:
            raise InputError("realism: no controlled agent has a log after its start to compare to")
        average, final = (errors.total / errors.episodes).tolist()
        best_average, best_final = (errors.best_total / errors.agents).tolist()
        return Realism(
            agents=errors.agents,
            coverage=errors.steps / self._logged_steps,
            average_displacement=average,
            final_displacement=final,
            min_average_displacement=best_average,
            min_final_displacement=best_final,
            distributions={name: each.comparison() for name, each in self._histograms.items()},
        )

    def _positions(self, step: StepState) -> Floats:
        agents = step.agents
        logged = self._logs.at(step.entry)
        has_log = agents.index >= 0
        simulated = np.stack([agents.x, agents.y], axis=1)[has_log]
        shared = (agents.present & step.running)[has_log] & np.isfinite(logged[:, 0])
        return np.where(shared[:, None], np.stack([simulated, logged]), np.nan)

    def _speeds(self, end: int) -> Floats:
        moves = self._recent[end] - self._recent[end - _SPAN]
        return np.asarray(np.linalg.norm(moves, axis=2) / (_SPAN * TIME_STEP))
