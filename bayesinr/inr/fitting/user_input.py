"""Checking the signals that a user passes in, and turning them into points to fit to.

A *signal* is a pair of coordinates, (points, dimensions), and values, (points, channels). Each may
be a tensor or an array, and a vector counts as one column. Any fault raises a `ConfigError`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bayesinr.errors import ConfigError
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.embedding import Embedding
from bayesinr.inr.network.shape import SirenShape

Values = Tensor | np.ndarray
Signal = tuple[Values, Values]


def checked_signal(shape: SirenShape, coordinates: Values, values: Values) -> tuple[Tensor, Tensor]:
    """Return a signal as two float64 matrices on the CPU, if a SIREN of this shape can fit it."""
    coordinate_rows = _checked_matrix(coordinates, "coordinates")
    value_rows = _checked_matrix(values, "values")
    wanted_shape = (len(coordinate_rows), shape.dim_out)
    if value_rows.shape != wanted_shape:
        raise ConfigError(
            f"values must have the shape {wanted_shape}, for these coordinates and this prior, "
            f"not {tuple(value_rows.shape)}"
        )
    return coordinate_rows, value_rows


def network_inputs(shape: SirenShape, embedding: Embedding | None, coordinates: Tensor) -> Tensor:
    """Return what the network reads: the coordinates' embedding, or with none the coordinates."""
    wanted_dimensions = len(embedding.origin) if embedding else shape.dim_emb
    dimensions = coordinates.shape[-1]
    if dimensions != wanted_dimensions:
        raise ConfigError(
            f"the prior takes coordinates of {wanted_dimensions} dimensions, not {dimensions}"
        )
    if not embedding:
        return coordinates
    if shape.dim_emb % 2:
        raise ConfigError("dim_emb must be even: each frequency has a cosine and a sine")
    return embedding(coordinates)


def points_of(
    shape: SirenShape,
    embedding: Embedding | None,
    signals: Sequence[tuple[Tensor, Tensor]],
    device: torch.device,
) -> Points:
    """Return the points of some checked signals, as a batch with one network for each.

    A signal that is shorter than the longest is repeated, and each copy then counts for less.
    """
    length = max(len(values) for _, values in signals)
    inputs = []
    targets = []
    error_weights = []
    for coordinates, values in signals:
        index = torch.arange(length) % len(values)
        copies = index.bincount()[index, None].double()
        inputs.append(network_inputs(shape, embedding, coordinates).float()[index])
        targets.append(values[index])
        error_weights.append(1 / copies.expand(-1, values.shape[1]))
    return Points.on(device, torch.stack(inputs), torch.stack(targets), torch.stack(error_weights))


def _checked_matrix(array: Values, name: str) -> Tensor:
    """Return a float64 matrix of finite numbers. `name` says in an error what they are."""
    if isinstance(array, Tensor):
        tensor = array.detach().cpu().double()
    else:
        tensor = torch.from_numpy(np.array(array, float))
    matrix = tensor[:, None] if tensor.dim() == 1 else tensor
    if matrix.dim() != 2 or not matrix.numel():
        raise ConfigError(
            f"{name} must have a row for each point, not the shape {tuple(tensor.shape)}"
        )
    if not matrix.isfinite().all():
        raise ConfigError(f"{name} hold a NaN or an infinity")
    return matrix
