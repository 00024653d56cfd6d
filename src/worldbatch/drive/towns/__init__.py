"""Procedurally generated scenes, so that nothing needs a download.

`layout` grows a network of `streets`, and `kerbs` and `controls` turn it into a map. Logs come by
rejection sampling: `agents` proposes one after another, and `traffic` accepts those that touch
nothing and run no red light. Throughout, a point or a direction is a complex number x + iy, in
metres. The towns of `closed` are bare maps with no dead end.
"""

from worldbatch.drive.towns.closed import generate_closed_town, generate_closed_towns
from worldbatch.drive.towns.town import generate_town, generate_towns

__all__ = ["generate_closed_town", "generate_closed_towns", "generate_town", "generate_towns"]
