"""The engine's tables joined with those of episodes, as the base of a task's own.

A row is a world. The engine's come last, so that its kernels serve `Simulation` and tasks alike.
"""

from worldbatch.core import episodes
from worldbatch.rigid import tables as rigid


class Model(episodes.Model, rigid.Model):
    period: float  # seconds in a step of the env
    substeps: int  # the decimation: time steps in a step of the env


class State(episodes.State, rigid.Data):
    pass
