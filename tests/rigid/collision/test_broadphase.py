"""The broadphase's culls, each against a model in which it lets everything through."""

import numpy as np
import pytest

import worldbatch as wb
from tests.rigid.oracle import model_of
from tests.rigid.shapes import MESH, SHAPES, field, free, turned
from worldbatch.rigid.io import compiled, geoms

WORLDS = 512


def contacts_at_random(model, low, high):
    with wb.rigid.Simulation(model, WORLDS, max_contacts=128) as simulation:
        poses = np.array(simulation.qpos).reshape(-1, 7)
        poses[:, :3] = np.random.default_rng(0).uniform(low, high, (len(poses), 3))
        poses[:, 3:] = turned(len(poses))
        simulation.qpos = poses.reshape(WORLDS, -1)
        simulation.step()
        contacts = simulation.contacts()
    assert 0.2 < contacts.valid.any(axis=1).mean() < 0.98
    return np.where(contacts.valid, contacts.distance, 0)


@pytest.mark.parametrize("roughness", [0.02, 0.3], ids=["gentle", "steep"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_slope_of_a_heightfield_culls_no_contact(shape, roughness, monkeypatch):
    heights = np.random.default_rng(1).uniform(0, roughness, (13, 13)) + np.linspace(0, 0.2, 13)
    asset, ground = field("ground", heights, 0.6)
    model = model_of(
        f'<geom {ground} euler="5 0 30"/>' + free(shape, more='margin="0.01"'), asset + MESH
    )
    span = (-0.75, -0.75, 0), (0.75, 0.75, roughness + 0.35)
    culled = contacts_at_random(model, *span)
    monkeypatch.setattr(geoms, "_slopes", lambda heights, grid: np.full_like(heights, 1e6))
    np.testing.assert_array_equal(culled, contacts_at_random(model, *span))


def test_the_boxes_round_parts_cull_no_contact(monkeypatch):
    def without_boxes(*arguments):
        fields = pair_fields(*arguments)
        return fields | {"bodypair_clearance": fields["bodypair_clearance"] + np.inf}

    limb = '<body pos="0.2 0 0"><geom type="capsule" size="0.02 0.15" margin="0.05"/></body></body>'
    model = model_of("".join(free(each).replace("</body>", limb) for each in SHAPES), MESH)
    culled = contacts_at_random(model, -0.7, 0.7)
    pair_fields = compiled.pair_fields
    monkeypatch.setattr(compiled, "pair_fields", without_boxes)
    np.testing.assert_array_equal(culled, contacts_at_random(model, -0.7, 0.7))
