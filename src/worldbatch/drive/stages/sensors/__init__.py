"""The observation. `observer` writes the ego, partner and road parts, in one of the `encodings`.

Any other sensor is a stage that fills one part, and has an entry in `drive.observations`.
"""
