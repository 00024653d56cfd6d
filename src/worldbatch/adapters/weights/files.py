"""Reads the peers' files of weights. Nothing that a file names is imported or called."""

import io
import re
import reprlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldbatch.adapters.weights import networks
from worldbatch.adapters.weights.networks import GPUDriveNetwork, PeerNetwork, PufferDriveNetwork
from worldbatch.learn.checkpoint import read_safetensors
from worldbatch.util.errors import InputError

_MOST_BYTES = 2**28  # the peers' files have a few million
_MOST_CHANNELS = 2048  # a pickle can make a tensor of any size from one number
_ZIP = b"PK\x03\x04"
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_EXPECTED = "GPUDrive's late-fusion network (.pt or .safetensors), or PufferDrive's raw weights"


class _Skipped:
    """Stands in for the NumPy scalars that GPUDrive saves beside its weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_SKIPPED = "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"


class _UnknownError(Exception):
    """Holds what was found and, where it was nearly known, what was expected."""


def read_network(path: Path) -> PeerNetwork:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        with torch.device("meta"):  # shapes are checked before any memory is taken
            network, weights = _recognise(content)
        _check(network, weights)
    except _UnknownError as error:
        found, expected, *_ = *error.args, _EXPECTED
        raise InputError(
            f"{path} is not a worldbatch checkpoint, nor a peer's weights that can be run: "
            f"found {found}; expected {expected}"
        ) from None
    network.load_state_dict({name: each.float() for name, each in weights.items()}, assign=True)
    return network.eval()


def _recognise(content: bytes) -> tuple[PeerNetwork, Mapping[str, Tensor]]:
    if len(content) > _MOST_BYTES:
        raise _UnknownError(f"more than {_MOST_BYTES:,} bytes")
    if content.startswith(_ZIP):
        return _gpudrive(_unpickled(content))
    if content[4:10] == b'\0\0\0\0{"':  # the length of a header, and its start
        try:
            return _gpudrive(read_safetensors(content, "torch"))
        except InputError as error:
            raise _UnknownError(f"damaged safetensors ({error})") from None
    return _pufferdrive(content)


def _unpickled(content: bytes) -> Any:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(each.file_size for each in archive.infolist())
        if unpacked <= _MOST_BYTES:
            with torch.serialization.safe_globals([(_Skipped, name) for name in _SKIPPED]):
                return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises whatever a damaged archive runs into
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise _UnknownError(f"a pickle that calls {named[1]}, which was not run") from None
        raise _UnknownError("a zip archive that is damaged, or not torch's") from None
    raise _UnknownError(f"a zip archive that holds more than {_MOST_BYTES:,} bytes")


def _gpudrive(saved: Any) -> tuple[PeerNetwork, Mapping[str, Tensor]]:
    weights = saved.get("parameters", saved) if isinstance(saved, dict) else saved
    if not isinstance(weights, dict):
        raise _UnknownError(f"a saved {type(weights).__name__}")
    first = weights.get("ego_embed.0.weight")
    shared = weights.get("shared_embed.0.weight")
    if not (isinstance(first, Tensor) and isinstance(shared, Tensor)):
        raise _UnknownError(f"the entries {reprlib.repr(list(weights))}")
    if not all(each.ndim == 2 and 0 < len(each) <= _MOST_CHANNELS for each in (first, shared)):
        raise _UnknownError(f"layers of the shapes {list(first.shape)} and {list(shared.shape)}")
    return GPUDriveNetwork(len(first), len(shared), is_conditioned=first.shape[1] == 9), weights


def _pufferdrive(content: bytes) -> tuple[PeerNetwork, Mapping[str, Tensor]]:
    """The file has no header, so only its length tells what it holds."""
    lengths = []
    for logits in networks.ACCELERATIONS + networks.STEERING_ANGLES, networks.ACTIONS:
        network = PufferDriveNetwork(logits)
        wanted = network.state_dict()
        sizes = [each.numel() for each in wanted.values()]
        if len(content) == 4 * sum(sizes):
            numbers = torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32))
            pairs = zip(wanted.items(), torch.split(numbers, sizes), strict=True)
            return network, {name: piece.view(own.shape) for (name, own), piece in pairs}
        lengths.append(f"{4 * sum(sizes):,}")
    found = f"{len(content):,} bytes in no known format"
    raise _UnknownError(found, f"{_EXPECTED} of {' or '.join(lengths)} bytes")


def _check(network: PeerNetwork, weights: Mapping[str, Any]) -> None:
    wanted = network.state_dict()
    for name in {**wanted, **weights}:
        found, expected = (_describe(name, each.get(name)) for each in (weights, wanted))
        if found != expected:
            raise _UnknownError(found, f"{expected}, as in the network of {network.preset}")
        if weights[name].is_meta:
            raise _UnknownError(f"{name} without its numbers")
        if not weights[name].float().isfinite().all():
            raise _UnknownError(f"NaN or infinity in {name}", "finite weights")


def _describe(name: str, value: Any) -> str:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    if is_dense and value.dtype in _FLOATS:
        return f"{name} of the shape {list(value.shape)}"
    return f"no {name}" if value is None else f"{name} that is no dense array of floats"
