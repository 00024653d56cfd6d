"""What `track` follows: a clip on its model, with the motion of the bodies that count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from worldbatch.rigid import Scene
from worldbatch.rigid.io.arrays import Numbers
from worldbatch.rigid.io.source import Fields, MjModel, mujoco
from worldbatch.rigid.suite import clips

_ALONG_A_LIMB = (1.0, 0.55, 0.25)  # where the bodies that count lie, from its end to its start


@dataclass(frozen=True, kw_only=True)
class ClipScene(Scene):
    clip: clips.Clip


def reference_fields(scene: ClipScene) -> Fields:
    """Return the clip, and in each frame the pose and the velocity of the anchor and the bodies."""
    mj = scene.mj
    options = scene.options
    limbs = _limbs(mj, scene.root)

    def chosen(names: Any, usual: Any) -> list[int]:
        return [mj.body(name).id for name in names] if names else list(usual)

    anchor = mj.body(options.anchor).id if options.anchor else _torso(mj, limbs, scene.root)
    ends = chosen(options.ends, (limb[-1] for limb in limbs))
    along = (limb[int(share * (len(limb) - 1) + 0.5)] for limb in limbs for share in _ALONG_A_LIMB)
    counted = chosen(options.tracked, (scene.root, *along))
    bodies = np.array([*dict.fromkeys((anchor, *counted, *ends))])
    qvel = clips.velocities(mj, scene.clip, options.control_rate)
    motion = np.zeros((len(qvel), len(bodies), 13))
    for frame, data in enumerate(scene.each_posed(scene.clip.qpos)):
        data.qvel = qvel[frame]
        mujoco.mj_comPos(mj, data)
        mujoco.mj_comVel(mj, data)
        turning, moving = np.hsplit(data.cvel[bodies], 2)
        moving = moving + np.cross(turning, data.xpos[bodies] - data.subtree_com[scene.root])
        motion[frame] = np.hstack([data.xpos[bodies], data.xquat[bodies], moving, turning])
    return {
        "clip_qpos": scene.clip.qpos,
        "clip_qvel": qvel,
        "tracked_body": bodies,
        "is_end": np.isin(bodies, [anchor, *ends]),
        "clip_xpos": motion[..., :3],
        "clip_xquat": motion[..., 3:7],
        "clip_linear": motion[..., 7:10],
        "clip_angular": motion[..., 10:],
        "robot": scene.root,
    }


def _limbs(mj: MjModel, root: int) -> list[Numbers]:
    """Return each unbranched chain of jointed bodies that ends in a leaf, from its start on."""
    jointed = np.flatnonzero((mj.body_rootid == root) & (mj.body_jntnum > 0))[1:]
    parents = mj.body_weldid[mj.body_parentid]
    children = np.bincount(parents[jointed], minlength=mj.nbody)
    limbs = []
    for body in jointed[children[jointed] == 0]:
        chain = [body]
        while parents[chain[-1]] != root and children[parents[chain[-1]]] == 1:
            chain.append(parents[chain[-1]])
        limbs.append(np.array(chain[::-1]))
    return limbs


def _torso(mj: MjModel, limbs: list[Numbers], root: int) -> int:
    """Return the last body from which limbs hang."""
    return int(max((mj.body_weldid[mj.body_parentid[limb[0]]] for limb in limbs), default=root))
