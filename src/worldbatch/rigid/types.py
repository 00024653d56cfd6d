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


class ObjectType(IntEnum):
    """What a sensor's frame belongs to. Numbered as `mjtObj`."""

    UNKNOWN = 0
    BODY = 1  # its inertial frame
    XBODY = 2
    GEOM = 5
    SITE = 6
    CAMERA = 7


class TrnType(IntEnum):
    """Numbered as `mjtTrn`."""

    JOINT = 0
    JOINTINPARENT = 1
    SLIDERCRANK = 2
    TENDON = 3
    SITE = 4
    BODY = 5


class DynType(IntEnum):
    """An actuator's activation dynamics. Numbered as `mjtDyn`."""

    NONE = 0
    INTEGRATOR = 1
    FILTER = 2
    FILTEREXACT = 3
    MUSCLE = 4


class LastCall(IntEnum):
    """What a world's outputs are from."""

    RESET = 0
    FORWARD = 1
    STEP = 2


class ConstraintType(IntEnum):
    """Of a scalar constraint. Each line says what its `efc_id` and its `efc_object` hold."""

    DOF_FRICTION = auto()  # a dof; its transmission
    TENDON_FRICTION = auto()  # a tendon; its transmission
    JOINT_LIMIT = auto()  # a hinge or a slide; its transmission
    TENDON_LIMIT = auto()  # a tendon; its transmission
    BALL_LIMIT = auto()  # a ball joint; its first dof
    COUPLING = auto()  # a joint or tendon equality; its two transmissions
    CONNECT = auto()  # a connect, which has three such constraints; its two bodies
    WELD = auto()  # a weld, which has six; its two bodies


FRICTION_LOSSES = (ConstraintType.DOF_FRICTION, ConstraintType.TENDON_FRICTION)
LIMITS = (ConstraintType.JOINT_LIMIT, ConstraintType.TENDON_LIMIT, ConstraintType.BALL_LIMIT)
BODY_EQUALITIES = (ConstraintType.CONNECT, ConstraintType.WELD)


class SensorType(IntEnum):
    """A member with the name of an MJCF sensor reads that sensor."""

    UNSUPPORTED = auto()
    TRN_LENGTH = auto()  # jointpos and tendonpos
    TRN_VELOCITY = auto()  # jointvel and tendonvel
    ACTUATORPOS = auto()
    ACTUATORVEL = auto()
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
    TENDONACTFRC = auto()
    LIMIT_POS = auto()  # jointlimitpos and tendonlimitpos, and so on
    LIMIT_VEL = auto()
    LIMIT_FRC = auto()
    E_POTENTIAL = auto()
    E_KINETIC = auto()
    CAMPROJECTION = auto()
    INSIDESITE = auto()
    GEOMDIST = auto()
    GEOMNORMAL = auto()
    GEOMFROMTO = auto()
    CONTACT = auto()
    USER = auto()  # which reads zero, as in MuJoCo without a callback


class ContactField(IntEnum):
    """The bits of a contact sensor's `data`. Numbered as `mjtConDataField`."""

    FOUND = 0
    FORCE = 1
    TORQUE = 2
    DIST = 3
    POS = 4
    NORMAL = 5
    TANGENT = 6
    LINVEL = 7
    ANGVEL = 8


class Reduction(IntEnum):
    """A contact sensor's `reduce`."""

    NONE = 0
    MINDIST = 1
    MAXFORCE = 2
    NETFORCE = 3


class RayField(IntEnum):
    """The bits of a rangefinder's `data`. Numbered as `mjtRayDataField`."""

    DIST = 0
    DIR = 1
    ORIGIN = 2
    POINT = 3
    NORMAL = 4
    DEPTH = 5


class CameraMode(IntEnum):
    """Numbered as `mjtCamLight`."""

    FIXED = 0
    TRACK = 1
    TRACKCOM = 2
    TARGETBODY = 3
    TARGETBODYCOM = 4


class Range(NamedTuple):
    low: Vec
    high: Vec


class Wrench(NamedTuple):
    """Along the world's axes, in the order of `xfrc_applied`."""

    force: Vec3
    torque: Vec3


class Muscle(NamedTuple):
    """A muscle's `gainprm` or `biasprm`. Lengths and speeds are in optimal fibre lengths."""

    operating_range: Range  # what `actuator_lengthrange` maps to
    force: Vec  # the peak active force, or if negative, `scale / actuator_acc0` stands for it
    scale: Vec
    lmin: Vec  # the active force is zero outside lmin to lmax
    lmax: Vec
    vmax: Vec  # the speed of shortening at which it is zero
    fpmax: Vec  # the passive force at lmax
    fvmax: Vec  # the active force when lengthening fast


class MuscleForce(NamedTuple):
    """force = gain activation + bias."""

    gain: Vec
    gain_slope: Vec  # ∂gain/∂velocity
    bias: Vec


class FluidShape(NamedTuple):
    """A geom's `geom_fluid`: the coefficients of the ellipsoid model."""

    share: Vec  # 0 for a geom that takes no part
    blunt_drag: Vec
    slender_drag: Vec
    angular_drag: Vec
    kutta_lift: Vec
    magnus_lift: Vec
    virtual_mass: Vec3  # at a density of 1
    virtual_inertia: Vec3


class Camera(NamedTuple):
    """A camera's intrinsics, in pixels."""

    width: Vec
    height: Vec
    focal_x: Vec
    focal_y: Vec
    centre_x: Vec
    centre_y: Vec
    half_extent: Vec  # of an orthographic view, in metres, or 0 for a perspective one


class SolRef(NamedTuple):
    """Or, if they are negative, minus a stiffness and minus a damping."""

    time_constant: Vec
    damping_ratio: Vec


class SolImp(NamedTuple):
    low: Vec
    high: Vec
    width: Vec
    midpoint: Vec
    power: Vec


class SolParams(NamedTuple):
    """How a soft constraint yields: `solref` as a spring and a damper, and `solimp`."""

    stiffness: Vec
    damping: Vec
    impedance: Range  # at no violation, and from `width` on
    width: Vec
    midpoint: Vec
    power: Vec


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
