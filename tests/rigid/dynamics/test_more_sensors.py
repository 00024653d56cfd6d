"""The sensors of contacts, distances, limits, energies and cameras, against MuJoCo C."""

import itertools

import numpy as np
import pytest

from benchmarks.oracle import converged, expected, ours, rollout
from tests.rigid.oracle import assert_close, assert_outputs, model_of, random_states, words
from tests.rigid.random_models import limbs, pose

PILE = """<geom name="floor" type="plane" size="0 0 1"/><site name="zone" type="box"
size="0.2 0.3 0.05"/>
<body name="cart" pos="0 0 0.1"><freejoint/><geom name="bed" type="box" size="0.3 0.2 0.1"
condim="6"/>
<body name="arm" pos="0.4 0 0"><joint axis="0 1 0"/><geom size="0.1" pos="0.1 0 0" condim="4"/>
</body></body>
<body name="ball" pos="0.05 0 0.3"><freejoint/><geom name="ball" size="0.1" gap="0.01" condim="6"/>
</body>"""
MATCHES = (
    *("", 'geom1="bed"', 'geom2="bed"', 'body1="ball" body2="cart"', 'body1="cart" body2="ball"'),
    *('subtree1="cart" geom2="floor"', 'subtree2="cart"', 'site="zone"', 'site="zone" body2="arm"'),
)
SHAPES = ("sphere", "capsule", "ellipsoid", "cylinder", "box")
GEM = '<asset><mesh name="gem" vertex="0 0 .2 .15 0 0 -.1 .1 0 -.1 -.1 0 0 0 -.1"/></asset>'


def sensed(bodies, sensors, rest=""):
    return converged(model_of(bodies, f"{rest}<sensor>{sensors}</sensor>"))


@pytest.mark.parametrize("reduce", ["mindist", "maxforce", "netforce"])
@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_contact_sensors(cone, reduce, solver):
    fields = "found force torque dist pos normal tangent" + " linvel angvel" * (
        reduce != "netforce"
    )
    slots = 2 if reduce == "mindist" else 1
    sensors = "".join(
        f'<contact {each} num="{slots}" data="{fields}" reduce="{reduce}"/>' for each in MATCHES
    )
    model = sensed(PILE, sensors, f'<option cone="{cone}" gravity="2 1 -9"/>')
    assert_outputs(model, rollout(model, 30, every=7)[3:], ["sensordata"], 5e-3)


def test_without_a_reduction_the_same_contacts_are_listed_and_spare_slots_are_zero():
    model = sensed(
        PILE, '<contact geom1="bed" num="8" data="found dist pos"/>', '<option gravity="2 1 -9"/>'
    )
    states = rollout(model, 10, every=9)[3:]
    simulation = ours(model, states)
    simulation.forward()
    found, wanted = (
        np.sort(each.reshape(len(states), 8, 5), axis=1)
        for each in (simulation.sensordata, *expected(model, states, "sensordata"))
    )
    assert 0 < np.count_nonzero(wanted[0, :, 0]) < 8
    assert_close(found, wanted, 1e-5)


def floating(rng, name, shape):
    form = f'type="{shape}" size="{words(rng.uniform(0.05, 0.15, 3))}"'
    geom = 'type="mesh" mesh="gem"' if shape == "mesh" else form
    site = "" if shape == "mesh" else f'<site name="{name}" {form}/>'
    return f"""<body name="{name}" {pose(rng, 0.15)}><freejoint/><geom name="{name}"
    {geom} conaffinity="0"/>{site}</body>"""


@pytest.mark.parametrize("shapes", [*itertools.combinations_with_replacement((*SHAPES, "mesh"), 2)])
def test_distances_between_any_two_shapes(shapes):
    rng = np.random.default_rng(0)
    bodies = '<geom name="floor" type="plane" size="0 0 1" pos="0 0 -0.3" conaffinity="0"/>'
    bodies += floating(rng, "a", shapes[0]) + floating(rng, "b", shapes[1])
    pairs = [
        'geom1="a" geom2="b"',
        'body1="b" body2="a"',
        'geom1="floor" geom2="a"',
        'body1="b" geom2="floor"',
    ]
    pairs += ['site1="a" geom2="b"'] * (shapes[0] != "mesh")
    for kind, tolerance in ("distance", 1e-4), ("normal", 1e-2), ("fromto", 2e-3):
        model = sensed(bodies, "".join(f'<{kind} {pair} cutoff="0.4"/>' for pair in pairs), GEM)
        states = random_states(model, 30)
        for state in states:
            state["qpos"][[0, 1, 2, 7, 8, 9]] *= 0.2
        assert_outputs(model, states, ["sensordata"], tolerance)


@pytest.mark.parametrize("seed", range(4))
def test_limits_tendon_forces_and_energies(seed, solver):
    things = [
        *(f'joint="{name}"' for name in ("hinge0", "slide1", "ball0")),
        'tendon="t0"',
        'tendon="t1"',
    ]
    sensors = "".join(
        f"<{thing.partition('=')[0]}limit{reading} {thing}/>"
        for thing in things
        for reading in ("pos", "vel", "frc")
    )
    sensors += '<tendonactuatorfrc tendon="t1"/><e_potential/><e_kinetic/><user dim="2"/>'
    model = limbs(
        seed,
        wraps=False,
        armature=True,
        rest=f"""<default><joint range="0 0.3"/><tendon range="0.5 1.2"/></default>
        <sensor>{sensors}</sensor>""",
    )
    model = converged(model)
    states = random_states(model, 30, seed, spread=0.5)
    simulation = ours(model, states)
    simulation.forward()
    (wanted,) = expected(model, states, "sensordata")
    assert wanted[:, :9].any(axis=0).all()
    assert_close(simulation.sensordata.T, wanted.T, 5e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_inside_a_site(shape):
    rng = np.random.default_rng(1)
    model = sensed(
        floating(rng, "a", shape) + floating(rng, "b", "box"),
        '<insidesite site="a" objtype="geom" objname="b"/>',
    )
    states = random_states(model, 300)
    for state in states:
        state["qpos"][[0, 1, 2, 7, 8, 9]] *= 0.04
    assert_outputs(model, states, ["sensordata"], 0)


@pytest.mark.parametrize("shape", [*SHAPES, "mesh"])
def test_rangefinders_on_sites_and_cameras_give_all_their_fields(shape):
    rng = np.random.default_rng(2)
    eyes = """<site name="eye" pos="0 0 1" zaxis="0 0 -1"/><camera name="eye" pos="0 0 1"
    resolution="5 4" fovy="20"/>
    <camera name="flat" pos="0 0 1" resolution="3 4" fovy="0.3" projection="orthographic"/>"""
    fields = 'data="dist dir origin point normal depth"'
    sensors = "".join(
        f"<rangefinder {eye} {fields}/>" for eye in ('site="eye"', 'camera="eye"', 'camera="flat"')
    )
    ground = """<body><geom type="hfield" hfield="bumps" pos="0.5 0 -1"/><geom type="plane"
    size="0.2 2 1" pos="-0.2 0 -0.7"/></body>"""
    bumps = f"""<asset><hfield name="bumps" nrow="5" ncol="5" size="0.45 0.4 0.1 0.1"
    elevation="{words(rng.random(25))}"/></asset>"""
    model = sensed(eyes + ground + floating(rng, "a", shape), sensors, GEM + bumps)
    states = random_states(model, 10)
    for state in states:
        state["qpos"][:3] *= 0.05
    assert_outputs(model, states, ["sensordata"], 1e-3)


def test_a_site_as_a_camera_sees_it():
    lenses = 'fovy="50"', 'sensorsize="0.01 0.008" focal="0.01 0.012"'
    cameras = "".join(
        f'<camera name="c{i}" pos="0 0 9" resolution="64 48" {lens}/>'
        for i, lens in enumerate(lenses)
    )
    sensors = '<camprojection site="a" camera="c0"/><camprojection site="a" camera="c1"/>'
    model = sensed(cameras + floating(np.random.default_rng(0), "a", "box"), sensors)
    assert_outputs(model, random_states(model, 10), ["sensordata"], 1e-5)
