"""Rigid bodies: many worlds of one MJCF model."""

from worldbatch.rigid.engine import Contacts, Hits, Jacobian
from worldbatch.rigid.simulation import Simulation

__all__ = ["Contacts", "Hits", "Jacobian", "Simulation"]
