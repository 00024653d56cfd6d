"""A scene from arrays: a cyclist crosses a road, and a car either coasts or brakes."""

import numpy as np

from worldbatch.drive import DriveEnv, Road, Scene

seconds = np.arange(91) * 0.1
car = np.column_stack([10 * seconds - 40, np.full(91, -2.0)])
cyclist = np.column_stack([np.zeros(91), 4 * seconds - 18])
scene = Scene(
    name="crossing",
    position=np.stack([car, cyclist]),  # headings, speeds and goals follow from these
    type=np.array(["vehicle", "cyclist"]),  # only vehicles get a row; the others replay
    roads=[
        Road("lane", np.array([(-50, -2), (60, -2)])),
        Road("edge", np.array([(-50, -4), (60, -4)])),  # an edge has the road on its left
        Road("edge", np.array([(60, 4), (-50, 4)])),
    ],
)

plans = {"coasting": np.zeros(91), "braking": np.where(seconds < 1, -1.0, 0.3)}
with DriveEnv(scenes=scene, action_type="continuous") as env:
    for name, accelerations in plans.items():
        env.reset(seed=0)
        for acceleration in accelerations:
            _, _, terminated, truncated, info = env.step([(acceleration, 0.0)])
            if terminated[0] or truncated[0]:
                break
        events = [event for event in ("collided", "off_road", "reached_goal") if info[event][0]]
        print(f"{name}: {', '.join(events) or 'out of time'} at x = {env.agents().x[0]:.0f} m")
