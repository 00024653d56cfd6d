"""Policies that GPUDrive or PufferDrive trained, which `worldbatch.load_policy` reads."""

from worldbatch.adapters.weights.files import read_network
from worldbatch.adapters.weights.policy import PeerPolicy

__all__ = ["PeerPolicy", "read_network"]
