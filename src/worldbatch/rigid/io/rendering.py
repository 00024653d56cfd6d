"""What rays and cameras need of a model: the BVH over its geoms, colours, and cameras' mounts."""

import numpy as np

from worldbatch.rigid.io.arrays import Numbers, poses
from worldbatch.rigid.io.source import Fields, MjModel, mujoco
from worldbatch.rigid.tables import GEOM_GROUPS, SHOWN
from worldbatch.rigid.types import GROUND_GEOMS, CameraMode

SHOWN_GROUPS = 3  # as in MuJoCo's viewer
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1)  # which gives way to a material's
_TEXELS = 4096  # about how many stand for a texture


def rendering_fields(mj: MjModel) -> Fields:
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    mujoco.mj_comPos(mj, data)
    # As in `mj_setConst`, the offset is from the target's centre of mass if there is a target.
    centred = np.where(mj.cam_targetbodyid < 0, mj.cam_bodyid, mj.cam_targetbodyid)
    offset = data.xpos[mj.cam_bodyid] - data.subtree_com[centred]
    offset[mj.cam_mode != CameraMode.TRACKCOM] = 0
    return _upper_bvh(mj, data.geom_xpos) | {
        "colours": np.append(np.zeros(3), _colours(mj)),
        "cam_bodyid": mj.cam_bodyid,
        "cam_mode": mj.cam_mode,
        "cam_targetbodyid": mj.cam_targetbodyid,
        "cam_rest": poses(offset, data.xquat[mj.cam_bodyid]),
    }


def _material_rgba(mj: MjModel) -> Numbers:
    """Return each geom's material's, or if it has none, its own."""
    rgba = np.array(mj.geom_rgba)
    rgba[mj.geom_matid >= 0] = mj.mat_rgba[mj.geom_matid[mj.geom_matid >= 0]]
    return rgba


def _rgba(mj: MjModel) -> Numbers:
    """Return what MuJoCo draws each geom in."""
    is_default = (mj.geom_rgba == _DEFAULT_RGBA).all(axis=1, keepdims=True)
    return np.where(is_default, _material_rgba(mj), mj.geom_rgba)


def _colours(mj: MjModel) -> Numbers:
    """Return each geom's colour times the mean of its texture."""
    colours = _rgba(mj)[:, :3]
    for material in np.unique(mj.geom_matid[mj.geom_matid >= 0]):
        users = mj.geom_matid == material
        texture = mj.mat_texid[material, int(mujoco.mjtTextureRole.mjTEXROLE_RGB)]
        if texture >= 0 and mj.tex_nchannel[texture] >= 3:
            count = int(mj.tex_width[texture]) * int(mj.tex_height[texture])
            picks = np.random.default_rng(0).integers(count, size=(_TEXELS, 1))
            first = mj.tex_adr[texture] + picks * mj.tex_nchannel[texture]
            colours[users] *= mj.tex_data[first + np.arange(3)].mean(axis=0) / 255
    return np.nan_to_num(colours).clip(0, 1)


def _group_bits(mj: MjModel) -> Numbers:
    """Return each geom's bits. As in MuJoCo, rays and cameras differ in what is transparent."""
    stops_rays = _material_rgba(mj)[:, 3] > 0
    is_visible = _rgba(mj)[:, 3] > 0
    group = np.clip(mj.geom_group, 0, GEOM_GROUPS - 1)
    tree = mj.body_rootid[mj.geom_bodyid]
    is_shown = is_visible & (group < SHOWN_GROUPS)
    is_shown |= ~np.isin(tree, tree[is_shown]) & np.isin(tree, mj.body_rootid[mj.jnt_bodyid])
    for_cameras = np.where(is_visible, 1 << GEOM_GROUPS + group | SHOWN * is_shown, 0)
    return np.where(stops_rays, 1 << group, 0) | for_cameras


def _upper_bvh(mj: MjModel, centres: Numbers) -> Fields:
    """Build it top-down, in preorder. What moves together stays together, and ground is last."""
    bits = _group_bits(mj)
    is_ground = np.isin(mj.geom_type, GROUND_GEOMS)
    body = mj.geom_bodyid
    clusterings = mj.body_rootid[body], mj.body_weldid[body], np.arange(mj.ngeom)
    nodes: list[list[int]] = []

    def add(geoms: Numbers) -> None:
        node = [geoms[0] if len(geoms) == 1 else -1, np.bitwise_or.reduce(bits[geoms])]
        nodes.append(node)
        if len(geoms) > 1:
            is_second = is_ground[geoms]
            if is_second.all() or not is_second.any():
                clusters = next(each[geoms] for each in clusterings if np.ptp(each[geoms]))
                is_second = _beyond_median(clusters, centres[geoms])
            add(geoms[~is_second])
            add(geoms[is_second])
        node.append(len(nodes))

    if bits.any():
        add(np.flatnonzero(bits))
    geom, groups, end = np.array(nodes, int).reshape(-1, 3).T
    return {"node_geom": geom, "node_groups": groups, "node_end": end}


def _beyond_median(clusters: Numbers, centres: Numbers) -> Numbers:
    """Halve the clusters along the axis of their greatest spread, each at its first geom."""
    names, first = np.unique(clusters, return_index=True)
    places = centres[first]
    order = np.argsort(places[:, np.ptp(places, axis=0).argmax()], kind="stable")
    return np.isin(clusters, names[order[len(names) // 2 :]])
