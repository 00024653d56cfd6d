"""How closely controlled agents move as their logs do.

Everything is worked out from positions, held as `[2, objects, 2]` with the simulation above the
log, so both sides go through the same arithmetic. NaN stands where either side lacks an object.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from worldbatch.drive.agents import Agents
from worldbatch.drive.env import DriveEnv
from worldbatch.drive.evaluation.distances import Edges, spacings
from worldbatch.drive.evaluation.distributions import Comparison, HistogramPair
from worldbatch.drive.evaluation.moments import Moment
from worldbatch.drive.fields import Floats
from worldbatch.drive.scene import TIME_STEP
from worldbatch.util.errors import InputError

# Steps across which motion is differenced. Across one, the acceleration of a log is mostly noise.
_SPAN = 5
# The unit of each quantity, and the range of its histogram.
_QUANTITIES = {
    "speed": ("m/s", 0, 200),
    "acceleration": ("m/s²", -200, 200),
    "spacing": ("m", 0, 1000),
    "edge_distance": ("m", 0, 1000),
}


@dataclass(frozen=True)
class Realism:
    """Displacements are in metres, and are means over agents.

    Attributes:
        agents: How many controlled agents could be compared with their logs.
        coverage: The share of their logged steps, within the episode's length, that was compared.
        average_displacement: The mean over an agent's compared steps.
        final_displacement: At the last of those steps.
        min_average_displacement, min_final_displacement: Of each agent's best repeat.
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
    """Average and final errors, held in that order, by agent for one batch and as totals."""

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

    def begin(self, env: DriveEnv, repeat: int, moment: Moment) -> None:
        if not repeat:
            self._logs = _Logs(env, moment.agents[moment.agents.index >= 0])
        self._logged_steps += self._logs.logged_steps(moment.entry, env.options.episode_length or 0)
        self._displacements.begin(len(self._logs.controlled), repeat)
        self._recent.clear()
        self._recent.append(self._positions(moment)[:, self._logs.controlled])

    def observe(self, moment: Moment) -> None:
        positions = self._positions(moment)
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

    def _positions(self, moment: Moment) -> Floats:
        agents = moment.agents
        logged = self._logs.at(moment.entry)
        has_log = agents.index >= 0
        simulated = np.stack([agents.x, agents.y], axis=1)[has_log]
        shared = (agents.present & moment.running)[has_log] & np.isfinite(logged[:, 0])
        return np.where(shared[:, None], np.stack([simulated, logged]), np.nan)

    def _speeds(self, end: int) -> Floats:
        moves = self._recent[end] - self._recent[end - _SPAN]
        return np.asarray(np.linalg.norm(moves, axis=2) / (_SPAN * TIME_STEP))
