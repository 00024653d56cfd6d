"""Decides whether a batch has IDM traffic, and which launches and sizes that takes."""

from worldbatch.drive.options import DriveOptions
from worldbatch.drive.prepare.cast import Rules
from worldbatch.drive.stages.gathering import has_stale_bodies
from worldbatch.drive.stages.traffic import arrivals, driving, handover, slots
from worldbatch.drive.supply import Supply
from worldbatch.jit.stage import Launch, per_world


class Traffic:
    """The launches that IDM adds to each part of a step. Without IDM there are none."""

    def __init__(self, options: DriveOptions, supply: Supply) -> None:
        outlasts_log = (options.episode_length or 0) + options.init_steps > supply.shortest_log
        drivers = Rules.of(options).drivers or {}
        self._takes_over = options.after_log == "idm" and outlasts_log
        self._has_cast = options.traffic == "idm" or callable(drivers) or "idm" in drivers.values()
        self._adds = options.added_traffic > 0
        self._is_on = self._takes_over or self._has_cast or self._adds
        self._slots = (supply.shelf.most("objects") + options.added_traffic) * self._is_on
        self._worlds = supply.worlds

    def values(self) -> dict[str, int]:
        return {
            "traffic_slots": self._slots,
            "traffic": self._worlds * self._slots,
            "takes_over": self._takes_over,
        }

    def before_starts(self, gather: Launch) -> list[Launch]:
        """Logged cars start before the rows, as replayed ones do, and added ones after them."""
        return [
            *[per_world(slots.clear_traffic)] * self._is_on,
            gather,
            *[per_world(handover.take_over, handover.starts_after_log)] * self._takes_over,
            *[per_world(slots.gather_traffic, has_stale_bodies)] * self._is_on,
            *[per_world(arrivals.admit_logged)] * self._has_cast,
        ]

    def after_starts(self) -> list[Launch]:
        return [per_world(arrivals.scatter_traffic)] * self._adds

    def before_gathering(self) -> list[Launch]:
        """IDM reacts to the bodies as the last step left them, as policies do."""
        return [
            *[per_world(handover.take_over, handover.has_log_just_ended)] * self._takes_over,
            *[per_world(driving.drive_traffic)] * self._is_on,
        ]

    def after_gathering(self) -> list[Launch]:
        return [
            *self.refresh(),
            *[per_world(arrivals.admit_logged)] * self._has_cast,
            *[per_world(arrivals.bring_back)] * self._is_on,
        ]

    def refresh(self) -> list[Launch]:
        return [per_world(slots.gather_traffic)] * self._is_on
