"""Self-play on bare maps: `worldbatch.make("selfplay")`.

It is the driving env with other `options`. Its `maps` get unlogged objects for the cars and the
pedestrians, their `lanes` get tables of routes, and its `blueprint` fills the places of the driving
step with its own `stages`.
"""
