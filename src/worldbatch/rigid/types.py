"""The enums and records that `tables.Model` and `tables.Data` hold. Units are SI, in radians."""

from enum import IntEnum, auto
from typing import NamedTuple

from worldbatch.jit.simd import Vec
from worldbatch.rigid.math import Vec3


class JointType(IntEnum):
    """Numbered as `mjtJoint`."""

    FREE = 0
    BALL = 1
    SLIDE = 2
    HINGE = 3


SCALAR_JOINTS = (JointType.SLIDE, JointType.HINGE)
QUATERNION_JOINTS = (JointType.FREE, JointType.BALL)


class GeomType(IntEnum):
    """Numbered as `mjtGeom`. The two geoms of a pair are in this order."""

    PLANE = 0
    HFIELD = 1
    SPHERE = 2
    CAPSULE = 3
    ELLIPSOID = 4
    CYLINDER = 5
    BOX = 6
    MESH = 7


GROUND_GEOMS = (GeomType.PLANE, GeomType.HFIELD)
ROUNDED_GEOMS = (GeomType.SPHERE, GeomType.CAPSULE)  # a segment, grown by a radius
PRIMITIVE_GEOMS = (*ROUNDED_GEOMS, GeomType.ELLIPSOID, GeomType.CYLINDER, GeomType.BOX)


class FrictionMix(IntEnum):
    """How two geoms' friction is combined. Numbered as MuJoCo's option `fricmix`."""

    MAX = 0
    GEOMETRIC_MEAN = 1
    MIN = 2


class ConstraintType(IntEnum):
    """Of a scalar constraint. Each line says what its `efc_object` holds."""

    FRICTION_LOSS = auto()  # the transmission of a dof or a tendon
    LIMIT = auto()  # the transmission of a hinge, a slide or a tendon
    BALL_LIMIT = auto()  # the first dof of a ball joint
    COUPLING = auto()  # the two transmissions of a joint or tendon equality
    CONNECT = auto()  # the two bodies of a connect equality, which has three such constraints


class SensorType(IntEnum):
    """A member with the name of an MJCF sensor reads that sensor."""

    UNSUPPORTED = auto()
    TRN_LENGTH = auto()  # jointpos, tendonpos and actuatorpos
    TRN_VELOCITY = auto()  # jointvel, tendonvel and actuatorvel
    ACTUATORFRC = auto()
    JOINTACTFRC = auto()
    CLOCK = auto()
    BALLQUAT = auto()
    BALLANGVEL = auto()
    FRAMEQUAT = auto()
    FRAMEPOS = auto()
    FRAMEXAXIS = auto()
    FRAMEYAXIS = auto()
    FRAMEZAXIS = auto()
    FRAMELINVEL = auto()
    FRAMEANGVEL = auto()
    FRAMELINACC = auto()
    FRAMEANGACC = auto()
    VELOCIMETER = auto()
    GYRO = auto()
    ACCELEROMETER = auto()
    MAGNETOMETER = auto()
    FORCE = auto()
    TORQUE = auto()
    SUBTREECOM = auto()
    SUBTREELINVEL = auto()
    SUBTREEANGMOM = auto()
    TOUCH = auto()
    RANGEFINDER = auto()


class Range(NamedTuple):
    low: Vec
    high: Vec


class Wrench(NamedTuple):
    """Along the world's axes, in the order of `xfrc_applied`."""

    force: Vec3
    torque: Vec3


class SolParams(NamedTuple):
    """How a soft constraint yields: `solref` as a spring and a damper, and `solimp`."""

    stiffness: Vec
    damping: Vec
    impedance: Range  # at no violation, and from `width` on
    width: Vec
    midpoint: Vec
    power: Vec


class Limit(NamedTuple):
    """A limit is violated while sign * length < bound. A ball's is while its angle > bound."""

    bound: Vec  # with the margin
    sign: Vec  # 1 for a lower limit, and -1 for an upper one


class EfcParams(NamedTuple):
    """A scalar constraint's force is `-weight * residual`, clamped to `force`."""

    weight: Vec  # MuJoCo's `efc_D`
    force: Range


class Cone(NamedTuple):
    """A contact's friction cone, in coordinates that friction has scaled."""

    weight: Vec  # `efc_D` of the normal, or of each edge of a pyramid
    sticking: Vec  # that of an elliptic cone's other directions, while it sticks
    sliding: Vec  # that of the distance to an elliptic cone's surface, while it slides
    dimensions: Vec  # `condim`, and at least 2; 0 in a lane without a contact
    damping: Vec
    friction_damping: Vec


class BoundingCapsule(NamedTuple):
    """Of a geom, in its body's frame."""

    centre: Vec3
    half: Vec3  # from the centre to an end; the normal of a plane or a heightfield
    radius: Vec


class SeparatingAxis(NamedTuple):
    """A direction along which the geoms of a pair lay apart in an earlier step."""

    pair: Vec  # plus one, so that zero names none
    in_first: Vec3  # the direction, in the frame of each geom's body
    in_second: Vec3
    extent: Vec  # how far the two geoms reach toward each other from their centres


class ContactPoint(NamedTuple):
    position: Vec3  # halfway between the surfaces
    normal: Vec3  # from the first geom to the second
    distance: Vec  # negative where they overlap


class Vertices(NamedTuple):
    """Indices, which float32 holds exactly."""

    of_first: Vec
    of_second: Vec


class SupportPoint(NamedTuple):
    """A point of the Minkowski difference: one of the second shape minus one of the first."""

    difference: Vec3
    on_first: Vec3
    vertices: Vertices


class Plane(NamedTuple):
    normal: Vec3
    offset: Vec


class Grid(NamedTuple):
    """How a heightfield, or a max-height map of it, lies in its geom's frame."""

    half_x: Vec
    half_y: Vec
    cell_x: Vec
    cell_y: Vec
    bottom: Vec
    top: Vec


class Aabb(NamedTuple):
    """An axis-aligned bounding box."""

    centre: Vec3
    half: Vec3


class Ray(NamedTuple):
    origin: Vec3
    direction: Vec3
