<mujoco model="two joints and four muscles">
  <compiler angle="radian"/>
  <option timestep="0.002"/>
  <default>
    <joint axis="0 -1 0" damping="0.4" armature="0.01"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.93 0.9 0.8 1"/>
    <site size="0.005"/>
    <muscle ctrlrange="0 1" range="0.7 1.15"/>
    <default class="wrap">
      <geom type="cylinder" zaxis="0 1 0" mass="0" rgba="0.8 0.78 0.7 1"/>
    </default>
  </default>
  <worldbody>
    <site name="front" pos="0.03 0 1.1"/>
    <site name="back" pos="-0.04 0 1.1"/>
    <site name="before_shoulder" pos="0.08 0 1.02"/>
    <site name="behind_shoulder" pos="-0.08 0 0.98"/>
    <geom name="shoulder" class="wrap" pos="0 0 1" size="0.035 0.025"/>
    <geom fromto="0 0 1 0 0 1.12" size="0.02"/>
    <body name="upper_arm" pos="0 0 1">
      <joint name="shoulder" range="-0.5 1.2"/>
      <geom fromto="0 0 0 0 0 -0.3" size="0.018" mass="1.8"/>
      <geom name="elbow" class="wrap" pos="0 0 -0.3" size="0.025 0.02"/>
      <site name="upper_front" pos="0.03 0 -0.12"/>
      <site name="upper_back" pos="-0.03 0 -0.12"/>
      <site name="before_elbow" pos="0.06 0 -0.28"/>
      <site name="behind_elbow" pos="-0.05 0 -0.33"/>
      <body name="forearm" pos="0 0 -0.3">
        <joint name="elbow" range="0 2.2"/>
        <geom fromto="0 0 0 0 0 -0.28" size="0.015" mass="1.2"/>
        <site name="lower_front" pos="0.02 0 -0.05"/>
        <site name="lower_back" pos="-0.025 0 -0.05"/>
        <site name="tip" pos="0 0 -0.3"/>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial name="shoulder_flexor">
      <site site="front"/><geom geom="shoulder" sidesite="before_shoulder"/><site site="upper_front"/>
    </spatial>
    <spatial name="shoulder_extensor">
      <site site="back"/><geom geom="shoulder" sidesite="behind_shoulder"/><site site="upper_back"/>
    </spatial>
    <spatial name="elbow_flexor">
      <site site="upper_front"/><geom geom="elbow" sidesite="before_elbow"/><site site="lower_front"/>
    </spatial>
    <spatial name="elbow_extensor">
      <site site="upper_back"/><geom geom="elbow" sidesite="behind_elbow"/><site site="lower_back"/>
    </spatial>
  </tendon>
  <actuator>
    <muscle name="shoulder_flexor" tendon="shoulder_flexor" force="700" lengthrange="0.15 0.24"/>
    <muscle name="shoulder_extensor" tendon="shoulder_extensor" force="600" lengthrange="0.19 0.27"/>
    <muscle name="elbow_flexor" tendon="elbow_flexor" force="400" lengthrange="0.13 0.235"/>
    <muscle name="elbow_extensor" tendon="elbow_extensor" force="400" lengthrange="0.225 0.29"/>
  </actuator>
</mujoco>
