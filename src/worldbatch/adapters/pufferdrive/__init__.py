"""PufferDrive's `Drive`, on top of `preset="pufferdrive"`. It needs neither torch nor PufferLib."""

from worldbatch.adapters.pufferdrive.env import Drive

__all__ = ["Drive"]
