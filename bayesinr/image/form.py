"""An array's shape, axes and type, and how it is laid out for coding.

The codecs take a *volume* of (slices, rows, columns, channels). Each axis of an array has one of
those four *roles*. Sorting the axes by role, and merging those of one role, gives the volume.

An axis may also have a name of one letter, as in tifffile: Y for rows, X for columns, S for a
pixel's colours, C for channels that are no colours, Q for an unknown one, and others such as Z.

This module imports no numpy, so that describing a file stays quick.
"""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, NamedTuple

from bayesinr.errors import ConfigError
from bayesinr.sensor import Turns

if TYPE_CHECKING:
    import numpy as np

SLICE = "d"
ROW = "h"
COLUMN = "w"
CHANNEL = "c"
ROLES = SLICE + ROW + COLUMN + CHANNEL  # In a volume's order.

DTYPES = re.compile(r"\|[biu]1|[<>][iuf][248]")  # The types that can be coded, in numpy's notation.
MOST_AXES = 32
_MOST_COLOURS = 4  # RGB and alpha.
_CHANNEL_RATIO = 8  # A last axis this many times shorter than the two before is taken for channels.

Shape4 = tuple[int, int, int, int]  # (slices, rows, columns, channels)


class Form(NamedTuple):
    """All that is needed to turn a volume back into the array that it came from."""

    shape: tuple[int, ...]
    dtype: str  # In numpy's notation, such as "<u2".
    roles: str  # One of `ROLES` for each axis. At most one is a row, and one a column.
    axes: str = ""  # The axes' names, if they have any.
    is_tiff: bool = False  # Whether the array was read from a TIFF.
    is_shown: bool = True  # Whether no palette, inversion, scaling or turn applies to its values.

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: str, axes: str | None = None) -> Form:
        """Return an array's form. The roles follow from its axes' names, or else from its shape.

        It raises `ConfigError` if `axes` is not one distinct letter for each axis.
        """
        if axes is None:
            return cls(shape, dtype, _guessed_roles(shape))
        is_letters = isinstance(axes, str) and re.fullmatch(r"[A-Za-z]*", axes)
        if not is_letters or not len(set(axes.upper())) == len(axes) == len(shape):
            example = "TZCYX"[-len(shape) :]
            raise ConfigError(
                f"axes must have one letter for each of the array's {len(shape)} axes, and none "
                f'twice, such as "{example}", not {axes!r}'
            )
        names = axes.upper()
        if "X" in names and "Y" in names:
            return cls(shape, dtype, _named_roles(names), axes)
        return cls(shape, dtype, _guessed_roles(shape), axes)

    def axes_of(self, role: str) -> list[int]:
        """Return the numbers of the axes that have this role."""
        return [axis for axis, axis_role in enumerate(self.roles) if axis_role == role]

    @property
    def order(self) -> list[int]:
        """Return the numbers of all axes, sorted by their roles."""
        return [axis for role in ROLES for axis in self.axes_of(role)]

    @property
    def volume(self) -> Shape4:
        """Return the shape of the array's volume."""
        sizes = dict.fromkeys(ROLES, 1)
        for role, length in zip(self.roles, self.shape, strict=True):
            sizes[role] *= length
        slices, rows, columns, channels = sizes.values()
        return slices, rows, columns, channels

    @property
    def period(self) -> int:
        """Return how many consecutive slices are the channels of one moment or depth."""
        slice_axes = [axis for axis in self.axes_of(SLICE) if self.shape[axis] > 1]
        if len(slice_axes) < 2:
            return 1
        innermost = slice_axes[-1]
        size = self.shape[innermost]
        name = self._name_of(innermost).upper()
        is_named_channels = name in ("C", "S")
        may_be_colours = name in ("", "Q") and size <= _MOST_COLOURS
        return size if is_named_channels or may_be_colours else 1

    @property
    def turns(self) -> Turns:
        """Return how its slices take turns as channels, wherever their axis lies."""
        slice_axes = self.axes_of(SLICE)
        for place, axis in enumerate(slice_axes, 1):
            if self._name_of(axis).upper() in ("C", "S") and self.shape[axis] > 1:
                run = math.prod(self.shape[inner] for inner in slice_axes[place:])
                return Turns(self.shape[axis], run)
        return Turns(self.period)

    @property
    def has_colours(self) -> bool:
        """Return whether its channels are grey or RGB and then any alpha, and not bands."""
        names = {self._name_of(axis).upper() for axis in self.axes_of(CHANNEL)}
        return self.volume[3] <= _MOST_COLOURS and names <= {"", "S"}

    @property
    def pixels(self) -> int:
        """Return the number of pixels in all its slices. Each band counts, but not each colour."""
        slices, rows, columns, channels = self.volume
        planes = 1 if self.has_colours and channels else channels
        return slices * rows * columns * planes

    def volume_of(self, array: np.ndarray) -> np.ndarray:
        """Return an array of this form as its volume. Booleans become bytes."""
        if self.dtype == "|b1":
            array = array.view("u1")
        return array.transpose(self.order).reshape(self.volume)

    def array_of(self, volume: np.ndarray) -> np.ndarray:
        """Return a volume as a contiguous array of this form. This undoes `volume_of`."""
        order = self.order
        array = volume.reshape([self.shape[axis] for axis in order])
        array = array.transpose([order.index(axis) for axis in range(len(self.shape))])
        return array.astype(self.dtype, "C", copy=False)

    def resized(self, width: int, height: int) -> Form | None:
        """Return the form with slices of another size, or `None` if it lacks an axis for that."""
        new_sizes = {ROW: height, COLUMN: width}
        shape = tuple(
            new_sizes.get(role, size) for role, size in zip(self.roles, self.shape, strict=True)
        )
        form = self._replace(shape=shape)
        return form if form.volume[1:3] == (height, width) else None

    def of_one_slice(self) -> Form:
        """Return the form without the axes that count its slices."""
        kept = [axis for axis, role in enumerate(self.roles) if role != SLICE]
        return self._replace(
            shape=tuple(self.shape[axis] for axis in kept),
            roles="".join(self.roles[axis] for axis in kept),
            axes="".join(self._name_of(axis) for axis in kept),
        )

    def _name_of(self, axis: int) -> str:
        """Return an axis's letter, or an empty string if it has no name."""
        return self.axes[axis : axis + 1]


def _named_roles(names: str) -> str:
    """Return the roles of axes with these capital letters, which include X and Y.

    C and S are channels only after both of those. Before either, they count slices.
    """
    last_picture_axis = max(names.index("X"), names.index("Y"))
    roles = ""
    for axis, name in enumerate(names):
        if name == "Y":
            roles += ROW
        elif name == "X":
            roles += COLUMN
        elif name in "CS" and axis > last_picture_axis:
            roles += CHANNEL
        else:
            roles += SLICE
    return roles


def _guessed_roles(shape: tuple[int, ...]) -> str:
    """Return the likely roles of axes that have no names.

    The last two axes that are longer than 1 are rows and columns, unless a last one is so short
    that it looks like channels.
    """
    roles = [SLICE] * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    if len(shape) == 2:
        long_axes = [0, 1]
    if len(long_axes) > 2:
        rows, columns, last = (shape[axis] for axis in long_axes[-3:])
        is_short = last <= _MOST_COLOURS or _CHANNEL_RATIO * last <= min(rows, columns)
        if is_short or rows == columns > last:
            roles[long_axes.pop()] = CHANNEL
    for axis, role in zip(reversed(long_axes), (COLUMN, ROW), strict=False):
        roles[axis] = role
    return "".join(roles)
