"""The kinds and records that the tables hold. Units are SI, and angles are in radians."""

from typing import NamedTuple

from worldbatch.jit.simd import Vec
from worldbatch.rigid.algebra import Vec3

# These three are numbered as in MuJoCo.
FREE, BALL, SLIDE, HINGE = range(4)
PLANE, HEIGHTFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = range(8)
LARGER, GEOMETRIC_MEAN, SMALLER = range(3)  # how two geoms' friction is mixed

FRICTION_LOSS, LIMIT, BALL_LIMIT, COUPLING, CONNECT = range(5)  # of a constraint row


class Range(NamedTuple):
    low: Vec
    high: Vec


class Push(NamedTuple):
    """Along the world's axes."""

    force: Vec3
    torque: Vec3


class Softness(NamedTuple):
    """How a constraint yields: MuJoCo's `solref` as a spring and damper, and its `solimp`."""

    stiffness: Vec
    damping: Vec
    impedance: Range  # at no violation, and from `width` on
    width: Vec
    midpoint: Vec
    power: Vec


class Row(NamedTuple):
    """A constraint whose force is `-weight * residual`, kept within `force`."""

    weight: Vec
    force: Range


class Cone(NamedTuple):
    """What the solver knows of a contact, in coordinates that friction has scaled."""

    weight: Vec  # of the normal, or of each edge of a pyramid
    sticking: Vec  # of an elliptic cone's other directions, while it sticks
    sliding: Vec  # of the distance to an elliptic cone's surface, while it slides
    dimensions: Vec
    damping: Vec
    friction_damping: Vec


class Bound(NamedTuple):
    """A capsule that holds a geom, in its body's frame."""

    centre: Vec3
    half: Vec3  # from the centre to an end; the normal of a plane or a heightfield
    radius: Vec


class Separator(NamedTuple):
    """A direction along which the geoms of a pair once lay apart."""

    pair: Vec  # plus one, so that zero names none
    in_first: Vec3  # the direction, in the frame of each geom's body
    in_second: Vec3
    extent: Vec  # how far the two geoms reach toward each other from their centres


class Touch(NamedTuple):
    position: Vec3  # halfway between the surfaces
    normal: Vec3  # from the first geom to the second
    distance: Vec  # negative where they overlap


class Vertices(NamedTuple):
    """Indices, which float32 holds exactly."""

    of_first: Vec
    of_second: Vec


class Corner(NamedTuple):
    """A point of the second shape minus a point of the first."""

    difference: Vec3
    on_first: Vec3
    vertices: Vertices


class Plane(NamedTuple):
    normal: Vec3
    offset: Vec


class Grid(NamedTuple):
    """How a heightfield, or a coarser map of it, lies in its geom's frame."""

    half_x: Vec
    half_y: Vec
    cell_x: Vec
    cell_y: Vec
    bottom: Vec
    top: Vec


class Box(NamedTuple):
    centre: Vec3
    half: Vec3


class Ray(NamedTuple):
    origin: Vec3
    direction: Vec3
