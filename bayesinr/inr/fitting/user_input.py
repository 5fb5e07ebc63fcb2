"""Checking the signals that a user passes in, and turning them into points to fit to.

A *signal* is a pair of coordinates, (points, dimensions), and values, (points, channels). Each may
be a tensor or an array, and a vector counts as one column. A signal in *patches* has values of
(patches, points, channels). Its coordinates have that first axis too, unless all patches share
them. Any fault raises a `ConfigError`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.errors import ConfigError
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.network.shape import SirenShape

Values = Tensor | np.ndarray
Signal = tuple[Values, Values]
Patch = tuple[Tensor, Tensor]  # One network's coordinates and values, as matrices.


class CheckedSignal(NamedTuple):
    """A signal in float64 on the CPU. One that was not given in patches counts as one patch."""

    coordinates: Tensor  # (patches, points, dimensions)
    values: Tensor  # (patches, points, channels)
    is_in_patches: bool

    @property
    def patches(self) -> list[Patch]:
        """Return each patch's coordinates and values."""
        return list(zip(self.coordinates, self.values, strict=True))

    @property
    def dimensions(self) -> int:
        """Return the number of coordinates that a point has."""
        return self.coordinates.shape[-1]


def checked_signal(shape: SirenShape, coordinates: Values, values: Values) -> CheckedSignal:
    """Return a signal as tensors, if SIRENs of this shape can fit it."""
    coordinate_rows = _checked_rows(coordinates, "coordinates")
    value_rows = _checked_rows(values, "values")
    is_in_patches = value_rows.dim() == 3
    wanted_shape = (*coordinate_rows.shape[:-1], shape.dim_out)
    if is_in_patches and coordinate_rows.dim() == 2:
        wanted_shape = (len(value_rows), *wanted_shape)
    if value_rows.shape != wanted_shape:
        raise ConfigError(
            f"values must have the shape {wanted_shape}, for these coordinates and this prior, "
            f"not {tuple(value_rows.shape)}"
        )
    by_patch = value_rows if is_in_patches else value_rows[None]
    return CheckedSignal(coordinate_rows.expand(len(by_patch), -1, -1), by_patch, is_in_patches)


def points_of(
    patches: Sequence[Patch], inputs_of: Callable[[Tensor], Tensor], device: torch.device
) -> Points:
    """Return the points of some checked patches, as a batch with one network for each.

    `inputs_of` turns coordinates into what a network reads. A patch that is shorter than the
    longest is repeated, and each copy then counts for less.
    """
    length = max(len(values) for _, values in patches)
    inputs = []
    targets = []
    error_weights = []
    for coordinates, values in patches:
        index = torch.arange(length) % len(values)
        copies = index.bincount()[index, None].double()
        inputs.append(inputs_of(coordinates).float()[index])
        targets.append(values[index])
        error_weights.append(1 / copies.expand(-1, values.shape[1]))
    return Points.on(device, torch.stack(inputs), torch.stack(targets), torch.stack(error_weights))


def _checked_rows(array: Values, name: str) -> Tensor:
    """Return finite float64 numbers with two or three axes. An error calls them `name`."""
    if isinstance(array, Tensor):
        tensor = array.detach().cpu().double()
    else:
        tensor = torch.from_numpy(np.array(array, float))
    rows = tensor[:, None] if tensor.dim() == 1 else tensor
    if rows.dim() not in (2, 3) or not rows.numel():
        raise ConfigError(
            f"{name} must have a row for each point, not the shape {tuple(tensor.shape)}"
        )
    if not rows.isfinite().all():
        raise ConfigError(f"{name} hold a NaN or an infinity")
    return rows
