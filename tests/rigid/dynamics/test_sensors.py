"""Sensors and rays, against MuJoCo C."""

import mujoco
import numpy as np
import pytest

import worldbatch as wb
from benchmarks.oracle import converged, expected, ours, rollout, theirs
from tests.rigid.oracle import assert_close, model_of, random_states
from tests.rigid.random_models import pose, random_model
from tests.rigid.shapes import MESH, PLANE, SHAPES, field, free

ON_SITES = "accelerometer velocimeter gyro magnetometer force torque"
RELATIVE = "framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel"
OBJECTS = "body", "xbody", "geom", "site"
SENSORS = [
    *(f'{kind} site="b{body}"' for kind in ON_SITES.split() for body in (0, 1, 2, 6)),
    *(
        f'{kind} objtype="{own}" objname="b2"'
        for kind in (*RELATIVE.split(), "framelinacc", "frameangacc")
        for own in OBJECTS
    ),
    *(
        f'{kind} objtype="site" objname="b2" reftype="{reference}" refname="b5"'
        for kind in RELATIVE.split()
        for reference in OBJECTS
    ),
    *(
        f'subtree{kind} body="{body}"'
        for kind in ("com", "linvel", "angmom")
        for body in ("world", "b0", "b1")
    ),
    *(f'joint{kind} joint="slider"' for kind in ("pos", "vel", "actuatorfrc")),
    *(f'tendon{kind} tendon="t1"' for kind in ("pos", "vel")),
    *(f'actuator{kind} actuator="pusher"' for kind in ("pos", "vel", "frc")),
    *(f'ball{kind} joint="ball0"' for kind in ("quat", "angvel")),
    'gyro site="b1" cutoff="0.5"',
    "clock",
]
SLIDER = (
    '<worldbody><body><joint name="slider" type="slide"/><geom size="0.1" contype="0"/></body>'
    '</worldbody><actuator><position name="pusher" joint="slider" gear="2" kp="3"/></actuator>'
)


def assert_readings_match(model, states, tolerance):
    simulation = ours(model, states)
    simulation.forward()
    (wanted,) = expected(model, states, "sensordata")
    for index, (first, size) in enumerate(zip(model.sensor_adr, model.sensor_dim, strict=True)):
        name = f"sensor {index}, {mujoco.mjtSensor(model.sensor_type[index]).name}"
        assert_close(simulation.sensor(index), wanted[:, first : first + size], tolerance, name)
    return wanted


@pytest.mark.parametrize("seed", range(6))
def test_sensors_of_motion(seed, matrix_solver):
    check_sensors_of_motion(seed, 2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_sensors_of_motion_with_the_articulated_solver(seed, articulated_solver):
    """A force sensor's 1 N is the sum of forces of 10 kN, which this solver rounds otherwise."""
    check_sensors_of_motion(seed, 1e-2)


def check_sensors_of_motion(seed, tolerance):
    sensors = "".join(f"<{sensor}/>" for sensor in SENSORS)
    model = random_model(seed, constraints=seed % 2, rest=f"{SLIDER}<sensor>{sensors}</sensor>")
    assert_readings_match(converged(model), random_states(model, 5, seed, spread=0.3), tolerance)


@pytest.mark.parametrize("zone", ["sphere", "capsule", "ellipsoid", "cylinder", "box"])
def test_sensors_of_contact(zone):
    model = model_of(
        f'<geom {PLANE}/><body pos="0 0 0.12" euler="20 70 0"><freejoint/><geom {SHAPES["box"]}/>'
        f'<body pos="0.25 0 0"><joint damping="0.1"/><geom {SHAPES["capsule"]}/>'
        '<site name="arm" euler="50 0 0"/></body>'
        f'<site name="zone" type="{zone}" size="0.16 0.14 0.15" '
        'pos="0.08 0.05 0" euler="30 40 0"/></body>',
        '<sensor><touch site="zone"/><force site="arm"/><torque site="arm"/>'
        '<accelerometer site="arm"/><rangefinder site="zone"/><rangefinder site="arm"/></sensor>',
    )
    readings = assert_readings_match(converged(model), rollout(model, 60, 10), 2e-3)
    assert (readings[:, 0] > 1).any()


def test_an_unsupported_sensor_loads_and_raises_only_when_read():
    sensors = (
        '<sensor><e_kinetic name="energy" nsample="2" delay="0.002"/><clock name="clock"/></sensor>'
    )
    simulation = wb.rigid.Simulation(model_of(free("box"), sensors))
    simulation.step(3)
    assert simulation.sensor("clock") == pytest.approx(0.004)
    for read in (lambda: simulation.sensor("energy"), lambda: simulation.sensordata):
        with pytest.raises(wb.InputError, match=r"energy \(e_kinetic\).*mujoco"):
            read()


@pytest.fixture(scope="module")
def scenery():
    rng = np.random.default_rng(0)
    asset, hill = field("hill", rng.uniform(0, 0.2, (7, 9)), 0.5)
    bodies = "".join(
        f'<body name="{name}" {pose(rng, 0.5)}><freejoint/>'
        f'<geom {shape} group="{index % 3}"/></body>'
        for index, (name, shape) in enumerate(SHAPES.items())
    )
    grounds = '<geom type="plane" size="1 2 1" pos="0 0 -1"/>'
    grounds += f'<geom {hill} pos="0 0 -0.7" euler="9 0 30"/>'
    return model_of(f'{grounds}{bodies}<geom size="0.3" rgba="1 1 1 0"/>', MESH + asset)


@pytest.mark.parametrize("engine", ["worldbatch", "mujoco"])
@pytest.mark.parametrize("options", [{}, {"ignore_body": "box"}, {"groups": [0, 2]}], ids=str)
def test_rays_meet_what_mujocos_do(scenery, options, engine):
    rng, states = np.random.default_rng(0), random_states(scenery, 3, spread=0.1)
    origins = rng.uniform(-0.8, 0.8, (3, 1500, 3))
    directions = rng.uniform(-0.6, 0.6, origins.shape) - origins
    hits = ours(scenery, states, engine=engine).rays(origins, directions, **options)
    groups = np.isin(range(6), options.get("groups", range(6))).astype(np.uint8)
    body, geom = scenery.body("box").id if "ignore_body" in options else -1, np.zeros(1, np.int32)
    for world, data in enumerate(theirs(scenery, states)):
        distances, geoms = np.transpose(
            [
                (mujoco.mj_ray(scenery, data, *ray, groups, True, body, geom), geom[0])
                for ray in zip(origins[world], directions[world], strict=True)
            ]
        )
        assert len(set(geoms)) >= 7
        np.testing.assert_array_equal(hits.geom[world], geoms)
        np.testing.assert_allclose(hits.distance[world], distances, atol=2e-4, rtol=1e-4)
