"""Generated scenes, so that nothing needs a download.

`layout` grows a network of `streets` and `lots`. `lanes`, `kerbs`, `lights` and `paint` turn it
into a map. `trips` and `bystanders` then propose one log after another, and `traffic` keeps those
that touch nothing and run no red light. Throughout, a point or a direction is a complex number
x + iy, in metres.
"""

from worldbatch.drive.towns.town import generate_town, generate_towns

__all__ = ["generate_town", "generate_towns"]
