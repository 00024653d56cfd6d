"""The stages that self-play adds to a driving step. `selfplay.blueprint` puts them in place.

starts, goals       where cars start, and where they are sent
routes              where a car is on the lane graph, and what lies ahead on its route
ahead               where it must stop, and how hard it must brake
conflicts, kerbs    where its route meets another's, and how near the road edges are
drivers             the dynamics, and erratic braking
pedestrians         who cross the road ahead of cars
traffic, paths      IDM along routes
mobil               its lane changes
observing, rewards  what a policy sees and earns
"""
