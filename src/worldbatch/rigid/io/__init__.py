"""Turns a model that MuJoCo has compiled into the tables that the stages read."""
