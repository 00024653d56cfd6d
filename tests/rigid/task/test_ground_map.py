import mujoco
import numpy as np

from worldbatch.rigid.task.terrain import fixed_geoms, map_ground

# A pyramid that narrows to a tip at x = 24. Its centroid, which is its geom's frame, lies at x = 6.
SPIT = """
<mujoco>
  <asset><mesh name="spit" vertex="0 -1 0  0 1 0  0 -1 1  0 1 1  24 0 1"/></asset>
  <worldbody><geom type="mesh" mesh="spit"/></worldbody>
</mujoco>
"""


def test_the_map_covers_a_mesh_whose_centroid_is_far_from_its_middle():
    mj = mujoco.MjModel.from_xml_string(SPIT)
    ground = map_ground(mj, fixed_geoms(mj))
    last = ground.first + ground.cell * (np.array(ground.heights.shape[::-1]) - 1)
    assert ground.first[0] < 0
    assert last[0] > 24
    column, row = np.round(((22, 0) - ground.first) / ground.cell).astype(int)
    assert abs(ground.heights[row, column] - 1) < 1e-3
