"""Vectors, quaternions and spatial algebra, on SIMD lanes and on plain numbers alike."""

from typing import NamedTuple

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.traced import traced
from worldbatch.jit.trig import cos_sin, wrap_angle

ZERO: Vec = f32(0)
HALF: Vec = f32(0.5)
ONE: Vec = f32(1)
TWO: Vec = f32(2)
LEAST = f32(1e-15)  # MuJoCo's `mjMINVAL`
TINY = f32(1e-30)
HUGE = f32(1e30)


class Vec3(NamedTuple):
    x: Vec
    y: Vec
    z: Vec

    def __add__(self, other: "Vec3") -> "Vec3":  # type: ignore[override]
        return Vec3(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: "Vec3") -> "Vec3":
        return Vec3(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, scale: Vec) -> "Vec3":
        return Vec3(self.x * scale, self.y * scale, self.z * scale)

    def __neg__(self) -> "Vec3":
        return Vec3(-self.x, -self.y, -self.z)


ORIGIN = Vec3(ZERO, ZERO, ZERO)
ALONG_X = Vec3(ONE, ZERO, ZERO)
ALONG_Y = Vec3(ZERO, ONE, ZERO)
ALONG_Z = Vec3(ZERO, ZERO, ONE)


@traced
def dot(a: Vec3, b: Vec3) -> Vec:
    return a.x * b.x + a.y * b.y + a.z * b.z


@traced
def cross(a: Vec3, b: Vec3) -> Vec3:
    return Vec3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@traced
def times(a: Vec3, b: Vec3) -> Vec3:
    """Multiply component by component."""
    return Vec3(a.x * b.x, a.y * b.y, a.z * b.z)


@stage
def norm(vector: Vec3) -> Vec:
    return simd.sqrt(dot(vector, vector))


@stage
def unit(vector: Vec3) -> Vec3:
    """Scale to length 1. Zero stays zero."""
    return vector * (ONE / simd.sqrt(dot(vector, vector) + TINY))


@stage
def absolute(vector: Vec3) -> Vec3:
    return Vec3(abs(vector.x), abs(vector.y), abs(vector.z))


@stage
def choose(mask: Vec, if_true: Vec3, if_false: Vec3) -> Vec3:
    """`simd.select` for vectors."""
    x = simd.select(mask, if_true.x, if_false.x)
    y = simd.select(mask, if_true.y, if_false.y)
    return Vec3(x, y, simd.select(mask, if_true.z, if_false.z))


@stage
def splat(vector: Vec3) -> Vec3:
    """Return a plain vector in every SIMD lane."""
    return Vec3(simd.full(vector.x), simd.full(vector.y), simd.full(vector.z))


class Quat(NamedTuple):
    w: Vec
    x: Vec
    y: Vec
    z: Vec

    def __matmul__(self, other: "Quat") -> "Quat":
        w, x, y, z = self
        return Quat(
            w * other.w - x * other.x - y * other.y - z * other.z,
            w * other.x + x * other.w + y * other.z - z * other.y,
            w * other.y - x * other.z + y * other.w + z * other.x,
            w * other.z + x * other.y - y * other.x + z * other.w,
        )


@traced
def quat_inv(quat: Quat) -> Quat:
    return Quat(quat.w, -quat.x, -quat.y, -quat.z)


@traced
def rotate(quat: Quat, vector: Vec3) -> Vec3:
    axis = Vec3(quat.x, quat.y, quat.z)
    twice = cross(axis, vector) * 2
    return vector + twice * quat.w + cross(axis, twice)


@stage
def normalised(quat: Quat) -> Quat:
    """Scale to length 1. Zero becomes no rotation."""
    w, x, y, z = quat
    square = w * w + x * x + y * y + z * z
    scale = ONE / simd.sqrt(square + TINY)
    return Quat(simd.select(square < TINY, ONE, w * scale), x * scale, y * scale, z * scale)


@stage
def axis_angle_to_quat(axis: Vec3, angle: Vec) -> Quat:
    cos, sin = cos_sin(wrap_angle(angle * HALF))
    return Quat(cos, axis.x * sin, axis.y * sin, axis.z * sin)


@stage
def quat_to_rotvec(quat: Quat) -> Vec3:
    """Return the axis of a unit quaternion times its angle, which is at most π."""
    axis = Vec3(quat.x, quat.y, quat.z)
    # Halve the angle twice more, so that the series of the arctangent converges quickly.
    scale = ONE / (ONE + abs(quat.w))
    scale = scale / (ONE + simd.sqrt(ONE + dot(axis, axis) * scale * scale))
    scale = scale * _arctangent_ratio(dot(axis, axis) * scale * scale)
    return axis * (scale * simd.select(quat.w < ZERO, f32(-8), f32(8)))


@traced
def _arctangent_ratio(square: Vec) -> Vec:
    """Return atan(x) / x from x², for x up to 0.42."""
    total = 0.0
    for odd in range(15, 0, -2):
        total = 1 / odd - square * total
    return total


class Mat3(NamedTuple):
    """A 3 x 3 matrix, by its columns. Those of a rotation are the axes of its frame."""

    x: Vec3
    y: Vec3
    z: Vec3

    def __matmul__(self, vector: Vec3) -> Vec3:
        return self.x * vector.x + self.y * vector.y + self.z * vector.z


IDENTITY = Mat3(ALONG_X, ALONG_Y, ALONG_Z)


@traced
def mul_transposed(axes: Mat3, vector: Vec3) -> Vec3:
    """Return Mᵀ v. For a rotation, those are the vector's components along its axes."""
    return Vec3(dot(axes.x, vector), dot(axes.y, vector), dot(axes.z, vector))


@traced
def transposed(matrix: Mat3) -> Mat3:
    return Mat3(*(Vec3(*row) for row in zip(*matrix, strict=True)))


@traced
def quat_to_mat(quat: Quat) -> Mat3:
    w, x, y, z = quat
    x2 = x + x
    y2 = y + y
    z2 = z + z
    return Mat3(
        Vec3(1 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        Vec3(x * y2 - w * z2, 1 - x * x2 - z * z2, y * z2 + w * x2),
        Vec3(x * z2 + w * y2, y * z2 - w * x2, 1 - x * x2 - y * y2),
    )


class Pose(NamedTuple):
    position: Vec3
    orientation: Quat

    def __matmul__(self, inner: "Pose") -> "Pose":
        position = self.position + rotate(self.orientation, inner.position)
        return Pose(position, self.orientation @ inner.orientation)


class Symmetric(NamedTuple):
    """A symmetric 3 x 3 matrix."""

    diagonal: Vec3
    off: Vec3  # the entries yz, zx and xy

    def __add__(self, other: "Symmetric") -> "Symmetric":  # type: ignore[override]
        return Symmetric(self.diagonal + other.diagonal, self.off + other.off)

    def __matmul__(self, v: Vec3) -> Vec3:
        yz, zx, xy = self.off
        return Vec3(
            self.diagonal.x * v.x + xy * v.y + zx * v.z,
            self.diagonal.y * v.y + xy * v.x + yz * v.z,
            self.diagonal.z * v.z + zx * v.x + yz * v.y,
        )


def outer(vector: Vec3, weight: Vec) -> Symmetric:
    """Return the outer product weight v vᵀ. Only traced functions can call it."""
    scaled = vector * weight
    off = Vec3(scaled.y * vector.z, scaled.z * vector.x, scaled.x * vector.y)
    return Symmetric(times(scaled, vector), off)


class Spatial(NamedTuple):
    """A spatial motion or force (Featherstone, 2008), along the world's axes, about some point."""

    angular: Vec3
    linear: Vec3

    def __add__(self, other: "Spatial") -> "Spatial":  # type: ignore[override]
        return Spatial(self.angular + other.angular, self.linear + other.linear)

    def __sub__(self, other: "Spatial") -> "Spatial":
        return Spatial(self.angular - other.angular, self.linear - other.linear)

    def __mul__(self, scale: Vec) -> "Spatial":
        return Spatial(self.angular * scale, self.linear * scale)


@stage
def zero_spatial() -> Spatial:
    return Spatial(splat(ORIGIN), splat(ORIGIN))


@traced
def spatial_dot(motion: Spatial, force: Spatial) -> Vec:
    """Return motionᵀ force, which is the power that the force delivers."""
    angular = times(motion.angular, force.angular)
    linear = times(motion.linear, force.linear)
    return (angular.x + angular.y + angular.z) + (linear.x + linear.y + linear.z)


@traced
def motion_at(motion: Spatial, offset: Vec3) -> Spatial:
    """Return the same motion about a point at `offset` from the present one."""
    return Spatial(motion.angular, motion.linear + cross(motion.angular, offset))


@traced
def force_from(offset: Vec3, force: Spatial) -> Spatial:
    """Return, about the present point, a force that acts at `offset` from it."""
    return Spatial(force.angular + cross(offset, force.linear), force.linear)


@traced
def motion_cross(velocity: Spatial, motion: Spatial) -> Spatial:
    """Return the spatial cross product v x m: the rate of change of a motion fixed to a body."""
    linear = cross(velocity.angular, motion.linear) + cross(velocity.linear, motion.angular)
    return Spatial(cross(velocity.angular, motion.angular), linear)


@traced
def motion_cross_force(velocity: Spatial, force: Spatial) -> Spatial:
    """Return the dual cross product v x* f: the rate of change of a momentum fixed to a body."""
    angular = cross(velocity.angular, force.angular) + cross(velocity.linear, force.linear)
    return Spatial(angular, cross(velocity.angular, force.linear))


@traced
def point_acceleration(velocity: Spatial, acceleration: Spatial, offset: Vec3) -> Vec3:
    """Return the acceleration of the point of a body that lies at `offset`."""
    turning = cross(velocity.angular, motion_at(velocity, offset).linear)
    return motion_at(acceleration, offset).linear + turning


class Inertia(NamedTuple):
    """The spatial inertia of a rigid body, along the world's axes and about some point."""

    rotational: Symmetric
    moment: Vec3  # the mass times the offset of its centre
    mass: Vec

    def __add__(self, other: "Inertia") -> "Inertia":  # type: ignore[override]
        rotational = self.rotational + other.rotational
        return Inertia(rotational, self.moment + other.moment, self.mass + other.mass)

    def __matmul__(self, motion: Spatial) -> Spatial:
        angular = self.rotational @ motion.angular + cross(self.moment, motion.linear)
        return Spatial(angular, motion.linear * self.mass + cross(motion.angular, self.moment))


@traced
def inertia_of(mass: Vec, principal: Vec3, axes: Mat3, centre: Vec3) -> Inertia:
    """Return a spatial inertia by the parallel axis theorem. `centre` is the centre of mass."""
    own = outer(axes.x, principal.x) + outer(axes.y, principal.y) + outer(axes.z, principal.z)
    (xx, yy, zz), off = outer(centre, mass)
    return Inertia(own + Symmetric(Vec3(yy + zz, zz + xx, xx + yy), -off), centre * mass, mass)


class SpatialMatrix(NamedTuple):
    """A symmetric 6 x 6 matrix that maps a motion to a force.

    It holds an articulated-body inertia, or a block of the solver's Hessian.
    """

    angular: Symmetric
    linear: Symmetric
    mixed: Mat3  # from linear motion to torque

    def __add__(self, other: "SpatialMatrix") -> "SpatialMatrix":  # type: ignore[override]
        mixed = Mat3(*(a + b for a, b in zip(self.mixed, other.mixed, strict=True)))
        return SpatialMatrix(self.angular + other.angular, self.linear + other.linear, mixed)

    def __matmul__(self, motion: Spatial) -> Spatial:
        angular = self.angular @ motion.angular + self.mixed @ motion.linear
        return Spatial(
            angular, self.linear @ motion.linear + mul_transposed(self.mixed, motion.angular)
        )


@traced
def spatial_outer(force: Spatial, weight: Vec) -> SpatialMatrix:
    """Return the outer product weight f fᵀ."""
    torque = force.angular * weight
    x, y, z = force.linear
    mixed = Mat3(torque * x, torque * y, torque * z)
    return SpatialMatrix(outer(force.angular, weight), outer(force.linear, weight), mixed)
