"""Measures how rule-based traffic behaves: python benchmarks/traffic.py [CARLA [WAYMO]]"""

import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

import worldbatch as wb
from worldbatch.drive import Scene, load_scenes
from worldbatch.drive.readout import Agents, StopLines
from worldbatch.drive.tables import TrafficMode

STEPS = 2000
WORLDS = 8
REPORTED = (200, 1000, 2000)
# m/s; and steps of standing, more than any cycled light is red
MOVING = 0.5
STUCK_STEPS = 450
LONGEST_MOVE = 5  # metres in a step
LONG: dict[str, Any] = {"episode_length": STEPS + 1, "on_goal": "renew", "threads": 1}


def make(scenes: list[Scene], **options: Any) -> Any:
    """Give each scene one row, whose car is put far away, so that only the traffic is measured."""
    fields: list[dict[str, Any]] = [vars(scene) | {"sdc": first_driver(scene)} for scene in scenes]
    alone = [Scene(**each) for each in fields]
    env: Any = wb.make(
        "drive", scenes=alone, controlled="sdc", on_infraction="ignore", **LONG | options
    )
    env.reset(seed=0)
    cars = env.agents()[env.agents().row >= 0]
    env.set_poses(cars.row, cars.x + 5000, cars.y, speed=np.zeros(len(cars)))
    return env


def first_driver(scene: Scene) -> int:
    return scene.sdc if scene.sdc >= 0 else int(scene.valid[:, 0].argmax())


def stand(env: Any) -> None:
    env.step(np.tile((3, 6), (env.num_envs, 1)))


def slots_of(env: Any, cars: Agents) -> NDArray[np.int64]:
    """Added cars have no index, but `agents()` lists them in the order of their boxes."""
    owners, counts, modes = env.read("owners", "box_count", "traffic_modes")
    owners = owners.reshape(len(counts), -1)
    index = cars.index.copy()
    objects = np.array([len(scene.id) for scene in env.scenes])[env.read("scene")[0], None]
    index[index < 0] = owners[(owners >= objects) & (np.arange(owners.shape[1]) < counts[:, None])]
    return np.asarray(cars.world * (len(modes) // len(counts)) + index)


class Traffic:
    """IDM's cars after a step, by slot and in the dataset's frame."""

    def __init__(self, env: Any) -> None:
        agents = env.agents()
        modes, self.speed, self.idle = env.read("traffic_modes", "traffic_speeds", "idle_steps")
        self.present = modes == TrafficMode.DRIVING
        cars = agents[(agents.driver == "idm") & agents.present]
        self._slots = slots_of(env, cars)
        self.world = self._by_slot(cars.world)
        self.facing = self._by_slot(np.exp(1j * cars.heading))
        self.place = self._by_slot(cars.x + 1j * cars.y)
        self.size = self._by_slot(cars.length + 1j * cars.width) / 2
        self.off_road, self.collided = self._by_slot(cars.off_road), self._by_slot(cars.collided)

    def _by_slot(self, values: NDArray[Any]) -> NDArray[Any]:
        result = np.zeros(len(self.present), values.dtype)
        result[self._slots] = values
        return result

    def stayed(self, before: "Traffic") -> NDArray[np.bool_]:
        """Mark the cars that drove on. One that leaves may come back elsewhere in the same step."""
        is_near = abs(self.place - before.place) < LONGEST_MOVE
        return np.asarray(before.present & self.present & is_near)

    def touching_pairs(self) -> set[tuple[int, int]]:
        cars = np.flatnonzero(self.collided)
        a, b = (cars[each] for each in np.triu_indices(len(cars), 1))
        touch = (self.world[a] == self.world[b]) & self._overlap(a, b) & self._overlap(b, a)
        return set(zip(a[touch].tolist(), b[touch].tolist(), strict=True))

    def _overlap(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        to = (self.place[b] - self.place[a]) / self.facing[a]
        turn = self.facing[b] / self.facing[a]
        cos = abs(turn.real)
        sin = abs(turn.imag)
        own = self.size[a]
        its = self.size[b]
        along = abs(to.real) <= own.real + its.real * cos + its.imag * sin
        return np.asarray(along & (abs(to.imag) <= own.imag + its.real * sin + its.imag * cos))

    def nose_beyond(self, lines: StopLines, car: NDArray[Any], line: NDArray[Any]) -> NDArray[Any]:
        to = self.place[car] - lines.x[line] - 1j * lines.y[line]
        return np.asarray(to * np.exp(-1j * lines.heading[line]) + self.size[car].real)


def red_lights_run(before: Traffic, now: Traffic, lines: StopLines) -> int:
    lines = lines[lines.shows == "red"]
    moving = now.stayed(before) & (now.speed > 0)
    car, line = np.nonzero(moving[:, None] & (now.world[:, None] == lines.world))
    old = before.nose_beyond(lines, car, line)
    new = now.nose_beyond(lines, car, line)
    rules = (now.facing[car] * np.exp(-1j * lines.heading[line])).real > 0.5
    return len(set(car[rules & (old.real <= 0) & (new.real > 0) & (abs(new.imag) < 1.5)]))


def behaviour(env: Any) -> dict[str, str]:
    sums: Counter[str] = Counter()
    before = Traffic(env)
    moving = []
    for step in range(1, STEPS + 1):
        stand(env)
        now = Traffic(env)
        stayed = now.stayed(before)
        sums["cars"] += now.present.sum()
        sums["speed"] += now.speed[now.present].sum()
        sums["stuck"] += (now.idle[now.present] > STUCK_STEPS).sum()
        sums["gave up"] += (before.present & ~stayed & (before.idle > 0)).sum()
        sums["collisions"] += len(now.touching_pairs() - before.touching_pairs())
        sums["off road"] += (stayed & now.off_road & ~before.off_road).sum()
        sums["contacts"] += (stayed & now.collided & ~before.collided).sum()
        sums["red"] += red_lights_run(before, now, env.stop_lines())
        if step in REPORTED:
            worlds = now.world.max() + 1
            moves = (now.speed[now.present] > MOVING).sum()
            moving.append(f"{moves / worlds:.0f} of {now.present.sum() / worlds:.0f}")
        before = now
    kilometres = sums["speed"] * 0.1 / 1000
    return {
        f"moving in a world at steps {REPORTED}": ", ".join(moving),
        "vehicle-km": f"{kilometres:.0f}",
        "mean speed, m/s": f"{sums['speed'] / sums['cars']:.1f}",
        "stuck": f"{sums['stuck'] / sums['cars']:.2%}",
        "taken out of a jam a km": f"{sums['gave up'] / kilometres:.3f}",
        "IDM-IDM collisions a km": f"{sums['collisions'] / kilometres:.3f}",
        "collisions with anything a km": f"{sums['contacts'] / kilometres:.3f}",
        "off-road touches a km": f"{sums['off road'] / kilometres:.3f}",
        "red lights run": str(sums["red"]),
    }


def main(carla: str | None = None, waymo: str | None = None) -> None:
    cases = {"towns": (wb.drive.generate_towns(WORLDS), {"traffic": "idm"})}
    if carla:
        options: dict[str, Any] = {"lights": "cycled", "added_traffic": 60}
        cases["carla"] = load_scenes(carla) * WORLDS, options | {"traffic": "idm"}
    if waymo:
        cases["waymo"] = load_scenes(waymo, WORLDS), {"traffic": "idm"}
    for name, (scenes, options) in cases.items():
        print(name)
        for label, value in behaviour(make(scenes, **options)).items():
            print(f"  {label}: {value}")


if __name__ == "__main__":
    main(*sys.argv[1:])
