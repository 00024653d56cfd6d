"""The torch learner, for GPUs and for what the native one does not cover, and its oracle."""

from worldbatch.util.errors import require

require("torch", "train")
