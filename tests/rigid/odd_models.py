"""A model with one of everything, and legal XML with odd numbers and missing parts."""

import contextlib
import re
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.rigid.shapes import MESH, SHAPES, field, free

_ODD = ["0", "-1", "1", "3", "1e-30", "1e-9", "1e4", "-1e9", "1e17"] * 4 + ["1e39", "-inf", "nan"]
_NUMBERS = re.compile(r"[-+.e\d ]*\d")
_HEIGHTS, _GROUND = field("ground", np.random.default_rng(0).uniform(0, 0.1, (3, 4)), 0.6)
_SOFT = 'solref="0.02 1" solimp="0.9 0.95 0.001 0.5 2"'
_HEAP = "".join(free(shape, (0.05 * at, 0, 0.08 + 0.02 * at)) for at, shape in enumerate(SHAPES))

EVERYTHING = f"""<mujoco>{MESH}{_HEIGHTS}
  <option timestep="0.002" impratio="1" gravity="0 0 -9" density="1" viscosity="0.1" wind="1 0 0"/>
  <default><geom margin="0.01" gap="0" condim="3" friction="1 0.1 0.1" density="900" {_SOFT}/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/><geom {_GROUND} pos="0 0 0" quat="1 0 0 0"/>
    <body name="hand" mocap="true" pos="0 0.1 0.1"><geom {SHAPES["box"]}/></body>{_HEAP}
    <body name="arm" pos="0 -0.1 0.1" gravcomp="0.5"><joint name="ball" type="ball" range="0 9"/>
      <geom name="arm" {SHAPES["capsule"]} priority="1" group="1"/><site name="pad" size="0.2"/>
      <body pos="0.1 0 0"><geom {SHAPES["mesh"]}/>
        <joint name="a" range="-9 9" margin="0.1" stiffness="1" damping="1" frictionloss="0.1"/>
        <joint name="b" type="slide" axis="1 0 0" armature="0.1" actuatorfrcrange="-1 1"/>
      </body></body></worldbody>
  <contact><pair geom1="floor" geom2="arm" condim="6" margin="0.1" {_SOFT}/></contact>
  <tendon><fixed name="t" range="-1 1"><joint joint="a" coef="1"/><joint joint="b" coef="2"/>
  </fixed></tendon>
  <equality><connect body1="arm" body2="hand" anchor="0 0 0" {_SOFT}/>
    <joint joint1="a" joint2="b" polycoef="0 1 0 0 0"/></equality>
  <actuator><position joint="a" kp="3" ctrlrange="-1 1" forcerange="-1 1" group="0"/>
    <motor tendon="t" gear="2"/></actuator>
  <sensor><touch site="pad" cutoff="9"/><rangefinder site="pad"/><force site="pad"/>
    <subtreeangmom body="arm"/><tendonpos tendon="t"/><ballquat joint="ball"/></sensor>
  <keyframe><key time="1" ctrl="0.5 0.5" mpos="0 0 0.1"/></keyframe></mujoco>"""


@st.composite
def odd_xml(draw, good):
    """Replace a few numbers, or all those of an attribute, and now and then drop an element."""
    root = ElementTree.fromstring(good)
    pick = draw(st.randoms(use_true_random=True))
    numeric = [
        (element, name)
        for element in root.iter()
        for name, value in element.items()
        if _NUMBERS.fullmatch(value)
    ]
    for element, name in pick.sample(numeric, pick.randint(1, 2)):
        words, odd = element.get(name).split(), pick.choice(_ODD)
        words[pick.randrange(len(words))] = odd
        element.set(name, " ".join([odd] * len(words) if pick.random() < 0.3 else words))
    parents = [element for element in root.iter() if len(element)]
    for parent in pick.sample(parents, pick.choice([0, 0, 0, 1])):
        parent.remove(pick.choice(parent))
    for option in root.iter("option"):
        option.set("cone", pick.choice(["pyramidal", "elliptic"]))
        option.set("integrator", pick.choice(["Euler", "implicitfast", "RK4"]))
    return ElementTree.tostring(root, "unicode")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working folder for a test's many examples, in which MuJoCo's warnings go unprinted."""
    mujoco.set_mju_user_warning(lambda message: None)
    with contextlib.chdir(path := tmp_path_factory.mktemp("fuzz")):
        yield path
    mujoco.set_mju_user_warning(None)
