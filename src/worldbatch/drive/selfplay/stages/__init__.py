"""The stages that self-play adds to a driving step. `selfplay.blueprint` puts them in place.

starts, goals       where cars start, and where they are sent
routes              where a car is on the lane graph, and what lies ahead on its route
drivers             the dynamics, and erratic braking
pedestrians         who cross the road ahead of cars
traffic, paths      IDM along routes
mobil               its lane changes
observing, rewards  what a policy sees and earns
"""
