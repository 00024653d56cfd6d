<mujoco>
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <joint type="slide" damping="5"/>
    <position kp="400" dampratio="1" inheritrange="1"/>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <body pos="0 0 0.3" gravcomp="1">
      <geom type="box" size="0.02 0.06 0.01" pos="0 0 0.06"/>
      <joint name="x" axis="1 0 0" range="-0.5 0.5"/>
      <joint name="y" axis="0 1 0" range="-0.5 0.5"/>
      <joint name="z" axis="0 0 1" range="-0.3 0.3"/>
      <site name="gripper"/>
      <body gravcomp="1" pos="0 0.01 0.01">
        <joint name="left" axis="0 1 0" range="0 0.04"/>
        <geom type="box" size="0.015 0.005 0.03" friction="2"/>
      </body>
      <body gravcomp="1" pos="0 -0.01 0.01">
        <joint name="right" axis="0 -1 0" range="0 0.04"/>
        <geom type="box" size="0.015 0.005 0.03" friction="2"/>
      </body>
    </body>
    <body name="box" pos="0 0 0.03">
      <freejoint/>
      <geom type="box" size="0.02 0.02 0.03"/>
    </body>
  </worldbody>
  <equality>
    <joint joint1="left" joint2="right"/>
  </equality>
  <actuator>
    <position joint="x"/>
    <position joint="y"/>
    <position joint="z"/>
    <position joint="left"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0 0.04 0.04 0 0 0.03 1 0 0 0"/>
  </keyframe>
</mujoco>
