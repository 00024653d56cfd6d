"""Seeded random trees with every kind of joint, tendon, actuator and constraint."""

import numpy as np

from tests.rigid.oracle import model_of, words

INTEGRATORS = ("Euler", "implicitfast", "RK4", "implicit")


def pose(rng, reach=0.3):
    return f'pos="{words(rng.uniform(-reach, reach, 3))}" quat="{words(rng.normal(size=4))}"'


def softness(rng, suffix=""):
    reference = [rng.uniform(0.01, 0.05), rng.uniform(0.6, 1.4)]
    if rng.random() < 0.3:
        reference = [-rng.uniform(300, 2000), -rng.uniform(20, 80)]
    impedance = rng.uniform([0.5, 0.9, 0.001, 0.2, 1], [0.9, 0.98, 0.3, 0.8, 4])
    return f'solref{suffix}="{words(reference)}" solimp{suffix}="{words(impedance)}"'


class Tree:
    def __init__(self, seed, constraints, geom='contype="0" conaffinity="0"'):
        self.rng, self.constraints, self.geom = np.random.default_rng(seed), constraints, geom
        self.bodies, self.scalars, self.balls = 0, [], []

    def sometimes(self, text, chance=0.5):
        return text if self.rng.random() < chance else ""

    def resistances(self, low, high):
        if not self.constraints:
            return ""
        rng = self.rng
        limit = f' range="{low} {high}" margin="{rng.choice([0, 0.05])}" {softness(rng, "limit")}'
        return self.sometimes(limit) + self.sometimes(f' frictionloss="{rng.uniform(0.1, 2)}"')

    def joint(self, kind):
        rng, names = self.rng, self.balls if kind == "ball" else self.scalars
        names.append(f"{kind}{len(names)}")
        text = f'<joint name="{names[-1]}" type="{kind}" pos="{words(rng.normal(0, 0.1, 3))}"'
        for name, most in ("stiffness", 20), ("damping", 2):
            text += self.sometimes(f' {name}="{rng.uniform(0, most)}"')
        text += f' armature="{rng.uniform(0.005, 0.05)}"'
        if kind != "ball":
            text += f' axis="{words(rng.normal(size=3))}" ref="{rng.normal(0, 0.2)}"'
            text += f' springref="{rng.normal(0, 0.5)}"'
            text += self.sometimes(' actuatorfrcrange="-3 2"', 0.3)
            text += self.sometimes(' actuatorgravcomp="true"', 0.3)
        return text + self.resistances(0 if kind == "ball" else -0.4, 0.6) + "/>"

    def body(self, depth, joints=None):
        rng, name = self.rng, f"b{self.bodies}"
        self.bodies += 1
        if joints is None:
            kinds = rng.choice(["hinge", "hinge", "slide", "ball", "hinge slide", "slide ball", ""])
            joints = "".join(map(self.joint, kinds.split()))
        shape = rng.choice(["box", "capsule", "sphere", "ellipsoid", "cylinder"])
        size = words(rng.uniform(0.04, 0.12, 3))
        children = "".join(self.body(depth - 1) for _ in range(depth and rng.integers(1, 3)))
        return (
            f'<body name="{name}" {pose(rng)} gravcomp="{rng.choice([0, 0, 0.7])}">{joints}'
            f'<geom name="{name}" type="{shape}" size="{size}" {pose(rng, 0.1)} {self.geom}/>'
            f'<site name="{name}" {pose(rng, 0.1)}/>{children}</body>'
        )

    def tendon(self, name):
        rng = self.rng
        terms = "".join(
            f'<joint joint="{joint}" coef="{rng.normal()}"/>'
            for joint in rng.choice(self.scalars, 2, replace=False)
        )
        return (
            f'<fixed name="{name}" stiffness="{rng.uniform(0, 9)}" damping="{rng.uniform(0, 1)}" '
            f'springlength="-0.1 0.2" {self.resistances(-0.3, 0.3)}>{terms}</fixed>'
        )

    def actuator(self, target):
        kind = self.rng.choice(["motor", 'position kp="9" kv="0.5"', 'velocity kv="2"'])
        limits = self.sometimes(' ctrlrange="-0.5 0.7"') + self.sometimes(' forcerange="-2 3"')
        return f'<{kind} {target} gear="{self.rng.uniform(0.5, 3)}"{limits}/>'

    def equalities(self):
        rng = self.rng
        first, second = rng.choice(self.scalars, 2, replace=False)
        polynomial = words(rng.normal(0, 0.3, 5))
        return "".join(
            self.sometimes(f"<{text} {softness(rng)}/>")
            for text in (
                f'joint joint1="{first}" joint2="{second}" polycoef="{polynomial}"',
                f'joint joint1="{second}" polycoef="0.2 0 0 0 0"',
                f'connect body1="b1" body2="b{self.bodies - 1}" anchor="0.1 0 0.05"',
                'connect site1="b0" site2="mocap"',
                'tendon tendon1="t0" tendon2="t1" polycoef="0.1 0.5 0.2 0 0"',
            )
        )


def random_model(seed, *, constraints=False, fluid=False, integrator="Euler", rest=""):
    """Bodies, geoms and sites are named b0, b1 and so on. Nothing collides."""
    tree = Tree(seed, constraints)
    rng = tree.rng
    bodies = (
        tree.body(2, "<freejoint/>")
        + tree.body(0, "<freejoint/>")
        + tree.body(2, tree.joint("hinge") + tree.joint("slide") + tree.joint("ball"))
        + f'<body mocap="true" {pose(rng)}><site name="mocap"/>{tree.body(0, tree.joint("hinge"))}'
        + "</body>"
    )
    targets = [*(f'joint="{joint}"' for joint in tree.scalars), 'tendon="t0"', 'tendon="t1"']
    actuators = "".join(map(tree.actuator, targets))
    actuators += f'<motor joint="{tree.balls[0]}" gear="{words(rng.normal(size=3))}"/>'
    medium = 'density="300" viscosity="0.4" wind="1 -2 0.5"' if fluid else ""
    return model_of(
        bodies,
        f'<compiler angle="radian"/><option integrator="{integrator}" {medium} '
        f'gravity="{words(rng.normal([0, 0, -9], 1))}"/>'
        f"<tendon>{tree.tendon('t0')}{tree.tendon('t1')}</tendon><actuator>{actuators}</actuator>"
        f"<equality>{tree.equalities() if constraints else ''}</equality>{rest}",
    )


def _path(rng, bodies, wraps):
    """Return a tendon's elements: sites, wraps with any kind of side site, and perhaps a pulley."""
    text = ""
    for branch in range(rng.integers(1, 3)):
        text += f'<pulley divisor="{rng.integers(1, 4)}"/>' * branch
        carriers = [*rng.choice(bodies, 2, replace=False), *rng.choice(bodies, rng.integers(3))]
        for place, site in enumerate(3 * np.array(carriers) + np.arange(len(carriers)) % 3):
            if place and wraps and rng.random() < 0.7:
                body = rng.integers(bodies)
                side = rng.choice(["", f'sidesite="out{body}"', f'sidesite="in{body}"'])
                text += f'<geom geom="b{body}" {side}/>'
            text += f'<site site="s{site}"/>'
    return text


def _limb(tree, name, joints, children=""):
    """Return a body with a geom to wrap, a side site in it and one outside, and three sites."""
    rng = tree.rng
    radius = rng.uniform(0.08, 0.15)
    centre = rng.uniform(-0.05, 0.05, 3)
    ways = rng.normal(size=(2, 3))
    inner, outer = centre + ways / np.linalg.norm(ways, axis=1)[:, None] * [[0.5 * radius], [0.2]]
    sites = "".join(f'<site name="s{3 * name + each}" {pose(rng)}/>' for each in range(3))
    return (
        f'<body name="b{name}" {pose(rng, 0.2)}>{joints}'
        f'<geom name="b{name}" type="{rng.choice(["sphere", "cylinder"])}" size="{radius} 0.1" '
        f'pos="{words(centre)}" quat="{words(rng.normal(size=4))}" density="300" {tree.geom}/>'
        f'<site name="in{name}" pos="{words(inner)}"/><site name="out{name}" pos="{words(outer)}"/>'
        f"{sites}{children}</body>"
    )


def _dynamics(tree):
    rng = tree.rng
    kind = rng.choice(["integrator", "filter", "filterexact"])
    return (
        f'dyntype="{kind}" dynprm="{10 ** rng.uniform(-2.5, 0)}" gaintype="affine" '
        f'biastype="affine" gainprm="{words(rng.normal(size=3))}" '
        f'biasprm="{words(rng.normal(size=3))}"'
        + tree.sometimes(' actearly="true"')
        + tree.sometimes(' actlimited="true" actrange="-0.4 0.5"')
        + tree.sometimes(' forcerange="-1 2"', 0.3)
    )


def _muscle(tree, tendon):
    rng = tree.rng
    return (
        f'<muscle tendon="{tendon}" gear="{rng.uniform(0.7, 1.3)}" '
        f'lengthrange="0.3 {rng.uniform(0.9, 2)}" '
        f'force="{rng.choice([-1, 30])}" scale="20" vmax="{rng.uniform(0.1, 1.5)}" '
        f'tausmooth="{rng.choice([0, 0.7])}"/>'
    )


def limbs(
    seed, *, tendons=True, wraps=True, armature=False, integrator="Euler", actuators="", rest=""
):
    """Return five bodies in two trees, with spatial tendons t0 to t3 that muscles and filters pull.

    Bodies and their geoms are b0 to b4, sites s0 to s14, and joints ball0, hinge0, slide1 and free.
    """
    tree = Tree(seed, constraints=True)
    rng = tree.rng
    branches = _limb(tree, 1, tree.joint("hinge"), _limb(tree, 2, tree.joint("slide")))
    branches += _limb(tree, 3, tree.joint("ball"))
    bodies = _limb(tree, 0, tree.joint("hinge"), branches) + _limb(
        tree, 4, '<freejoint name="free"/>'
    )
    paths = ""
    for name in (f"t{index}" for index in range(4 * tendons)):
        extras = tree.resistances(0.5, 1.2) + tree.sometimes(' actuatorfrcrange="-5 1"', 0.3)
        paths += (
            f'<spatial name="{name}" stiffness="{rng.uniform(0, 9)}" damping="{rng.uniform(0, 1)}" '
            f'armature="{armature * rng.uniform(0.1, 0.5)}" {extras}>'
            f"{_path(rng, 5, wraps)}</spatial>"
        )
        actuators += _muscle(tree, name) + f'<general tendon="{name}" {_dynamics(tree)}/>'
    return model_of(
        bodies,
        f'<compiler angle="radian"/><option integrator="{integrator}"/>'
        f"<tendon>{paths}</tendon><actuator>{actuators}</actuator>{rest}",
    )
