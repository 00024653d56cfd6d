"""`Task`, and all that it puts around the physics step. `env.py` is the place to start."""
