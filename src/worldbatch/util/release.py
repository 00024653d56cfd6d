"""The version of the package."""

RELEASE = "0.2.0"
