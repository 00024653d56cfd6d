"""Contacts and their forces, against MuJoCo C."""

import itertools

import mujoco
import numpy as np
import pytest

from benchmarks.oracle import converged, ours, theirs
from tests.rigid.oracle import assert_close, model_of, step_errors
from tests.rigid.random_models import softness
from tests.rigid.shapes import MESH, PLANE, SHAPES, free, turned

PAIRS = list(itertools.combinations_with_replacement(SHAPES, 2))
CLOSED_FORMS = [
    *(("plane", shape) for shape in SHAPES),
    *(("sphere", shape) for shape in ("sphere", "capsule", "cylinder", "box")),
    ("capsule", "capsule"),
    ("capsule", "box"),
    ("box", "box"),
]


def two(first, second, one="", other="", rest=""):
    fixed = PLANE if first == "plane" else SHAPES[first]
    return converged(model_of(f"<geom {fixed} {one}/>{free(second, more=other)}", MESH + rest))


def touching(model, count=60, depth=0.004):
    """Return states in which the free geom is pressed into the fixed one from some side."""
    rng, data, states = np.random.default_rng(0), mujoco.MjData(model), []
    for quaternion in turned(count):
        side = rng.normal(size=3) if model.geom_type[0] else np.array([0.3, 0.1, 1])
        near, far, wanted = 0.0, 0.5, -rng.uniform(0.1, 1) * depth
        for _ in range(20):
            middle = (near + far) / 2
            data.qpos = [*middle * side / np.linalg.norm(side), *quaternion]
            mujoco.mj_kinematics(model, data)
            is_deep = mujoco.mj_geomDistance(model, data, 0, 1, 1, None) < wanted
            near, far = (middle, far) if is_deep else (near, middle)
        states.append({"qpos": np.float32(data.qpos), "qvel": np.float32(rng.normal(0, 0.3, 6))})
    return states


def contacts_of(model, states):
    simulation = ours(model, states)
    simulation.forward()
    return simulation.contacts()


@pytest.mark.parametrize(("first", "second"), CLOSED_FORMS)
def test_closed_forms_give_mujocos_contacts(first, second):
    model = two(first, second)
    states = touching(model, depth=0.03)
    found = contacts_of(model, states)
    for world, data in enumerate(theirs(model, states)):
        count = found.valid[world].sum()
        if (first, second) == ("capsule", "box"):  # either may list one point twice
            assert len(np.unique(found.position[world, :count].round(5), axis=0)) <= data.ncon
        else:
            assert count == data.ncon > 0
        for contact in data.contact:
            apart = np.linalg.norm(found.position[world, :count] - contact.pos, axis=1)
            assert apart.min() < 1e-5
            slot = world, apart.argmin()
            assert found.distance[slot] == pytest.approx(contact.dist, abs=1e-5)
            assert found.normal[slot] == pytest.approx(contact.frame[:3], abs=1e-4)
            assert list(found.geoms[slot]) == list(contact.geom)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_convex_pairs_have_mujocos_depth_and_normal(first, second):
    model = two(first, second)
    states = touching(model)
    found, agree = contacts_of(model, states), []
    for world, data in enumerate(theirs(model, states)):
        slot = world, np.where(found.valid[world], found.distance[world], 1).argmin()
        contact = data.contact[data.contact.dist.argmin()]
        assert found.valid[slot]
        assert found.distance[slot] == pytest.approx(contact.dist, abs=3e-4)
        agree.append(found.normal[slot] @ contact.frame[:3] > 0.999)
    assert np.mean(agree) >= 0.95


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_shapes_just_apart_do_not_touch_without_a_margin(first, second):
    states = touching(two(first, second), 20, depth=-0.004)
    assert not contacts_of(two(first, second), states).valid.any()
    found = contacts_of(two(first, second, 'margin="0.005"'), states)
    assert found.valid[:, 0].all()
    assert (found.distance[found.valid] > 0).all()


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
@pytest.mark.parametrize("condim", [1, 3, 4, 6])
@pytest.mark.parametrize("shape", ["sphere", "capsule", "box"])
def test_contact_forces(shape, condim, cone):
    both = f'condim="{condim}" friction="0.7 0.02 0.01"'
    model = two("plane", shape, both, both, f'<option cone="{cone}" impratio="3"/>')
    states = touching(model, 30, depth=0.02)
    assert step_errors(model, states).max() < 1e-3
    found, push = contacts_of(model, states), np.zeros(6)
    for world, data in enumerate(theirs(model, states)):
        total = np.zeros((2, 3))
        for index, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, index, push)
            total += push.reshape(2, 3) @ contact.frame.reshape(3, 3)
        pushes = np.stack([found.force[world].sum(axis=0), found.torque[world].sum(axis=0)])
        assert_close(pushes[None], total[None], 1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_parameters_mix_as_in_mujoco(seed):
    rng = np.random.default_rng(seed)
    one, other = (
        f'{softness(rng)} priority="{rng.choice([0, 0, 1])}" solmix="{rng.uniform(0, 3)}" '
        f'condim="{rng.choice([1, 3, 4, 6])}" friction="{rng.uniform(0.1, 1)} 0.02 0.01" '
        f'margin="{rng.choice([0, 0.004])}" gap="{rng.choice([0, 0.002])}"'
        for _ in range(2)
    )
    cone = f'<option cone="{rng.choice(["pyramidal", "elliptic"])}"/>'
    model = two("plane", "capsule", one, other, cone)
    assert step_errors(model, touching(model, 15) + touching(model, 15, -0.008)).max() < 1e-3


@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_an_explicit_pair_overrides_filters_and_parameters(cone):
    pair = (
        '<contact><pair geom1="a" geom2="b" condim="6" friction="0.9 0.3 0.02 0.01 0.03" '
        f'margin="0.003" solref="0.03 0.8" solreffriction="0.05 1"/></contact>'
        f'<option cone="{cone}"/>'
    )
    model = two("plane", "capsule", 'name="a"', 'name="b" contype="0" conaffinity="0"', pair)
    states = touching(model, 30)
    assert contacts_of(model, states).valid[:, 0].all()
    assert step_errors(model, states).max() < 1e-3


@pytest.mark.parametrize("flag", ["", 'filterparent="disable"', 'contact="disable"'])
def test_filters_choose_mujocos_pairs(flag):
    rng = np.random.default_rng(0)

    def body(name, inside="", joint="<joint/>"):
        bits = f'contype="{rng.integers(1, 4)}" conaffinity="{rng.integers(4)}"'
        place = f'pos="{rng.uniform(0.01, 0.02)} 0 0"'
        return f'<body name="{name}" {place}>{joint}<geom size="0.2" {bits}/>{inside}</body>'

    chain = body("a", body("b", body("welded", body("c", body("d")), "")))
    model = model_of(
        f'<geom size="0.2"/>{body("still", "", "")}{chain}{body("e", body("f"))}',
        f'<contact><exclude body1="a" body2="f"/></contact><option><flag {flag}/></option>',
    )
    states = [{"qpos": model.qpos0}]
    found, (data,) = contacts_of(model, states), theirs(model, states)
    assert sorted(found.geoms[found.valid].tolist()) == sorted(data.contact.geom.tolist())
    assert (data.ncon > 5) == (flag != 'contact="disable"')


def test_each_world_has_its_own_friction():
    model = model_of(f'<geom {PLANE} friction="0.01"/>{free("box", (0, 0, 0.06))}')
    simulation = ours(model, [{"qvel": np.array([1, 0, 0, 0, 0, 0])}] * 3)
    simulation.geom_friction[:, 1, 0] = friction = np.array([0.1, 0.2, 0.4])
    simulation.step(600)
    assert simulation.qpos[:, 0] == pytest.approx(1 / (2 * 9.81 * friction), rel=0.1)


@pytest.mark.parametrize("shape", ["box", "cylinder", "mesh"])
def test_a_tower_of_flat_shapes_stands_still(shape):
    corners = " ".join(
        f"{x} {y} {z}" for x in (-0.1, 0.1) for y in (-0.08, 0.08) for z in (-0.06, 0.06)
    )
    heights = 0.06 + 0.12 * np.arange(4)
    tower = "".join(free(shape, (0.01 * (level % 2), 0, z)) for level, z in enumerate(heights))
    model = model_of(
        f"<geom {PLANE}/>{tower}", f'<asset><mesh name="stone" vertex="{corners}"/></asset>'
    )
    simulation = ours(model, [{"qpos": model.qpos0}])
    simulation.step(1000)
    assert simulation.qpos[0] == pytest.approx(model.qpos0, abs=0.005)
    assert np.abs(simulation.qvel).max() < 1e-3
