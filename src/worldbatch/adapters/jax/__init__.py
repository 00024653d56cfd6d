"""Any task, and the rigid-body engine, as functions for `jax.jit` and `jax.lax.scan`."""

from worldbatch.util.errors import require

require("jax", "jax")
from worldbatch.adapters.jax.env import JaxEnv  # noqa: E402
from worldbatch.adapters.jax.physics import Data, JaxPhysics  # noqa: E402

__all__ = ["Data", "JaxEnv", "JaxPhysics"]
