"""The option values that each preset stands for, and which options go together."""

import math
from collections.abc import Mapping
from typing import Any

from worldbatch.util.errors import InputError

_WIDEST_STEERING = 1.5  # radians; the tangent has a pole at a right angle


def _rounded(largest: float, steps: int) -> tuple[float, ...]:
    """Return an even grid as both peers have it, to three decimals."""
    return tuple(round(largest * step / steps, 3) for step in range(-steps, steps + 1))


_SHARED = {
    "max_objects": 64,
    "after_log": "leave",
    "on_finish": "idle",
    "safe_spawning": False,
    "collision_scale": 0.7,
    "edge_scale": None,
}
_RULES: dict[str, dict[str, Any]] = {
    "gpudrive": {"episode_length": 91, "on_infraction": "remove"},
    # Its 91st step only resets, as the step after a truncation does here.
    "pufferdrive": {"episode_length": 90, "on_infraction": "ignore", "on_goal": "ghost"},
}
_STEERING = {"gpudrive": _rounded(math.pi, 6), "pufferdrive": _rounded(1, 6)}


def with_defaults(preset: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in what was not given. Grids come with the dynamics, and slots with the encoding."""
    values = {**_SHARED, **_RULES[preset], "dynamics": preset, "encoding": preset, **given}
    if values["dynamics"] in _RULES:
        values.setdefault("accelerations", _rounded(4, 3))
        values.setdefault("steering_angles", _STEERING[values["dynamics"]])
    if values["encoding"] in _RULES:
        values.setdefault("partner_slots", 63)
    return values


def check(options: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
    """Refuse what would have no effect, given the `usual` value of every option."""
    preset = options["preset"]
    encoding = options["encoding"]
    for name in "dynamics", "encoding":
        if (value := options[name]) in _RULES and value != preset:
            raise InputError(f"{name}={value!r} needs preset={value!r}")
    if options["on_goal"] == "ghost" and preset != "pufferdrive":
        raise InputError("on_goal='ghost' needs preset='pufferdrive'")
    unused = {} if preset else {"road_thinning": "applies to presets alone"}
    if encoding in _RULES:
        names = "lane_slots", "edge_slots", "lane_dropout", "edge_dropout"
        unused |= dict.fromkeys(names, f"encoding={encoding!r} has road_slots for all roads")
    else:
        unused["road_slots"] = f"encoding={encoding!r} has lane_slots and edge_slots instead"
    for name, reason in unused.items():
        if options[name] != usual[name]:
            raise InputError(f"{name}={options[name]}: {reason}")
    widest = max(options["steering_angles"], key=abs)
    if abs(widest) > _WIDEST_STEERING and options["dynamics"] != "gpudrive":
        raise InputError(
            f"steering_angles holds {widest:g}; expected radians within ±{_WIDEST_STEERING}"
        )
