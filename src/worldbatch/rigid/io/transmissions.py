"""The transmissions of dofs, tendons and actuators: their sparsity, levers and paths."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, joined, starts
from worldbatch.rigid.io.bodies import moving_dofs
from worldbatch.rigid.io.source import Fields, MjModel, mujoco, word_for
from worldbatch.rigid.types import SCALAR_JOINTS, TrnType

_NO_LEVER = -1


class _Segment(NamedTuple):
    trn: int
    sites: tuple[int, int]
    share: float
    geom: int = -1
    side: int = -1


class _Lever(NamedTuple):
    trn: int
    body: int
    dofs: Numbers


class Transmissions:
    """Lists each transmission's dofs, with the moment arms that are constant.

    Attributes:
        actuator_trn: The transmission of each actuator.
    """

    def __init__(self, mj: MjModel, pair_bodies: Numbers) -> None:
        """Take the two bodies of each pair of geoms that may collide, for adhesion."""
        self._mj = mj
        self._moves = moving_dofs(mj)
        self._levers: list[_Lever] = []
        self._moments: list[dict[int, float]] = [{dof: 1.0} for dof in range(mj.nv)]
        self._moments += [_fixed_tendon(mj, tendon) for tendon in range(mj.ntendon)]
        self._is_fixed = [bool(moments) for moments in self._moments]
        segments = (each for tendon in range(mj.ntendon) for each in _segments(mj, tendon))
        self._segments = sorted(segments, key=lambda segment: segment.geom >= 0)
        self._segment_lever = [0, *map(self._add_segment, self._segments)]
        self._actuator_lever = np.full(mj.nu, _NO_LEVER)
        self.actuator_trn = np.array(
            [self._add_actuator(each, pair_bodies) for each in range(mj.nu)], int
        )
        self._dofs = [np.array(sorted(moments), int) for moments in self._moments]
        self._start = starts(map(len, self._dofs))

    def dofs(self, trn: int) -> Numbers:
        return self._dofs[trn]

    def terms(self, trn: int, dofs: Numbers) -> Numbers:
        """Return the term of each of some dofs in a transmission, or -1."""
        own = self._dofs[trn]
        return np.where(np.isin(dofs, own), self._start[trn] + np.searchsorted(own, dofs), -1)

    def fields(self) -> Fields:
        mj = self._mj
        carries = self._moves[mj.dof_bodyid]
        segments = self._segments
        is_own = self.actuator_trn >= mj.nv + mj.ntendon
        adheres = mj.actuator_trntype == TrnType.BODY
        return {
            "trn_start": self._start,
            "trn_is_chain": np.array([carries[own[-1:, None], own].all() for own in self._dofs]),
            "trn_is_fixed": np.array(self._is_fixed),
            "trn_dof": joined(self._dofs),
            "trn_coefficient": joined([[row[dof] for dof in sorted(row)] for row in self._moments]),
            "lever_body": np.array([lever.body for lever in self._levers]),
            "lever_start": starts(len(lever.dofs) for lever in self._levers),
            "lever_term": joined([self.terms(lever.trn, lever.dofs) for lever in self._levers]),
            "straight_segments": sum(segment.geom < 0 for segment in segments),
            "segment_trn": np.array([segment.trn for segment in segments]),
            "segment_site": joined([segment.sites for segment in segments], 2),
            "segment_geom": np.array([segment.geom for segment in segments]),
            "segment_side": np.array([segment.side for segment in segments]),
            "segment_share": np.array([segment.share for segment in segments]),
            "segment_lever": np.array(self._segment_lever),
            "tendon_armature": mj.tendon_armature,
            "armature_entry": joined(list(self._armature_entries()), 3),
            "actuator_trn": self.actuator_trn,
            "actuator_lever": self._actuator_lever,
            "spatial_actuators": np.flatnonzero(is_own & ~adheres),
            "adhesion_actuators": np.flatnonzero(adheres),
        }

    def _add_levers(self, trn: int, one: int, other: int) -> None:
        """Add two bodies' levers. The dofs that move both do not change the length."""
        for body, against in (one, other), (other, one):
            dofs = np.flatnonzero(self._moves[body] & ~self._moves[against])
            self._levers.append(_Lever(trn, body, dofs))
            self._moments[trn] |= dict.fromkeys(dofs.tolist(), 0.0)

    def _add_segment(self, segment: _Segment) -> int:
        first, last = self._mj.site_bodyid[[*segment.sites]]
        if segment.geom >= 0:
            self._add_levers(segment.trn, first, self._mj.geom_bodyid[segment.geom])
            self._add_levers(segment.trn, self._mj.geom_bodyid[segment.geom], last)
        elif first != last:
            self._add_levers(segment.trn, first, last)
        return len(self._levers)

    def _add_actuator(self, actuator: int, pair_bodies: Numbers) -> int:
        mj = self._mj
        kind = mj.actuator_trntype[actuator]
        target, reference = mj.actuator_trnid[actuator]
        is_joint = kind in (TrnType.JOINT, TrnType.JOINTINPARENT)
        if kind == TrnType.TENDON:
            return int(mj.nv + target)
        if is_joint and mj.jnt_type[target] in SCALAR_JOINTS:
            return int(mj.jnt_dofadr[target])
        trn = len(self._moments)
        moved = np.zeros(mj.nv, bool)
        if is_joint:
            moved = mj.dof_jntid == target
        elif kind == TrnType.BODY:
            touching = np.unique(pair_bodies[(pair_bodies == target).any(axis=1)])
            moved = (self._moves[touching] != self._moves[target]).any(axis=0)
        self._moments.append(dict.fromkeys(np.flatnonzero(moved).tolist(), 0.0))
        self._is_fixed.append(False)
        if kind in (TrnType.SITE, TrnType.SLIDERCRANK):
            self._actuator_lever[actuator] = len(self._levers)
            base = mj.site_bodyid[reference] if reference >= 0 else 0
            self._add_levers(trn, mj.site_bodyid[target], base)
        return trn

    def _armature_entries(self) -> Iterator[tuple[int, int, int]]:
        mj = self._mj
        for tendon in map(int, np.flatnonzero(mj.tendon_armature)):
            trn = mj.nv + tendon
            for term, dof in enumerate(self._dofs[trn], self._start[trn]):
                columns = mj.M_colind[mj.M_rowadr[dof] :][: mj.M_rownnz[dof]]
                yield from (
                    (tendon, term, other) for other in self.terms(trn, columns) if other >= 0
                )


def _path(mj: MjModel, tendon: int) -> Iterator[tuple[str, int, float]]:
    """Yield each element of a tendon: its kind, its object and its parameter."""
    for index in mj.tendon_adr[tendon] + np.arange(mj.tendon_num[tendon]):
        yield (
            word_for(mujoco.mjtWrap, mj.wrap_type[index]),
            mj.wrap_objid[index],
            mj.wrap_prm[index],
        )


def _fixed_tendon(mj: MjModel, tendon: int) -> dict[int, float]:
    moments: dict[int, float] = {}
    for kind, joint, coefficient in _path(mj, tendon):
        if kind == "joint":
            dof = int(mj.jnt_dofadr[joint])
            moments[dof] = moments.get(dof, 0.0) + coefficient
    return moments


def _segments(mj: MjModel, tendon: int) -> Iterator[_Segment]:
    share = 1.0
    last_site = None
    obstacle: tuple[int, ...] = ()
    for kind, index, parameter in _path(mj, tendon):
        if kind == "pulley":
            share = 1 / parameter
            last_site = None
        elif kind in ("sphere", "cylinder"):
            obstacle = index, round(parameter)
        elif kind == "site":
            if last_site is not None:
                yield _Segment(mj.nv + tendon, (last_site, index), share, *obstacle)
            last_site = index
            obstacle = ()
