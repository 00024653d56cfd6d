"""Collision detection and ray casting. `driver` has the broadphase and the narrowphase."""
