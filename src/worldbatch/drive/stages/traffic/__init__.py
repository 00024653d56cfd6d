"""Rule-based traffic, which the intelligent driver model (IDM) drives along paths of waypoints.

A *slot* indexes the state's arrays of traffic, and a *gap* is measured from a car's nose.
"""
