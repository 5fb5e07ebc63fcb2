"""An array's shape, axes and type, and how it is laid out as slices, rows, columns and channels."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, NamedTuple

from bayesinr.errors import ConfigError

if TYPE_CHECKING:
    import numpy as np

SLICE, ROW, COLUMN, CHANNEL = ROLES = "dhwc"
DTYPES = re.compile(r"\|[biu]1|[<>][iuf][248]")
MOST_AXES = 32
_MOST_COLOURS, _NARROW = 4, 8

Shape4 = tuple[int, int, int, int]


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # As numpy writes it.
    roles: str  # One of `ROLES` for each axis. At most one is a row, and one a column.
    axes: str = ""  # Their names, if they were given.
    is_tiff: bool = False
    is_shown: bool = True  # Whether no palette, inversion, scaling or turn applies to its values.

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: str, axes: str | None = None) -> Form:
        if axes is None:
            return cls(shape, dtype, _guessed_roles(shape))
        is_text = isinstance(axes, str) and re.fullmatch(r"[A-Za-z]*", axes)
        if not is_text or not len({*axes.upper()}) == len(axes) == len(shape):
            raise ConfigError(
                f"axes must have one letter for each of the array's {len(shape)} axes, and none "
                f'twice, such as "{"TZCYX"[-len(shape) :]}", not {axes!r}'
            )
        if not {*"XY"} <= {*(names := axes.upper())}:
            return cls(shape, dtype, _guessed_roles(shape), axes)
        last = max(map(names.index, "XY"))
        others = (CHANNEL if n > last and x in "CS" else SLICE for n, x in enumerate(names))
        roles = ({"Y": ROW, "X": COLUMN}.get(x, own) for x, own in zip(names, others, strict=True))
        return cls(shape, dtype, "".join(roles), axes)

    def axes_of(self, role: str) -> list[int]:
        return [n for n, own in enumerate(self.roles) if own == role]

    @property
    def order(self) -> list[int]:
        """The axes, by their roles."""
        return [n for role in ROLES for n in self.axes_of(role)]

    @property
    def volume(self) -> Shape4:
        d, h, w, c = (math.prod(self.shape[n] for n in self.axes_of(role)) for role in ROLES)
        return d, h, w, c

    @property
    def period(self) -> int:
        """How many slices in turn are the channels of one moment or depth."""
        axes = [n for n in self.axes_of(SLICE) if self.shape[n] > 1]
        if len(axes) < 2:
            return 1
        size, name = self.shape[axes[-1]], self.axes[axes[-1] :][:1].upper()
        return size if name in ("C", "S") or (name in ("", "Q") and size <= _MOST_COLOURS) else 1

    @property
    def has_colours(self) -> bool:
        """Whether its channels are grey or RGB and then any alpha, and not bands."""
        names = {self.axes[n].upper() for n in self.axes_of(CHANNEL) if self.axes}
        return self.volume[3] <= _MOST_COLOURS and names <= {"S"}

    @property
    def pixels(self) -> int:
        """Of all its slices and bands."""
        return math.prod(self.volume[: 3 if self.has_colours and self.volume[3] else 4])

    def volume_of(self, array: np.ndarray) -> np.ndarray:
        """Booleans become bytes."""
        array = array.view("u1") if self.dtype == "|b1" else array
        return array.transpose(self.order).reshape(self.volume)

    def array_of(self, volume: np.ndarray) -> np.ndarray:
        array = volume.reshape([self.shape[n] for n in self.order])
        array = array.transpose([*map(self.order.index, range(len(self.shape)))])
        return array.astype(self.dtype, "C", copy=False)

    def resized(self, width: int, height: int) -> Form | None:
        """`None` if it lacks an axis for that."""
        sizes = {ROW: height, COLUMN: width}
        shape = tuple(sizes.get(x, own) for x, own in zip(self.roles, self.shape, strict=True))
        form = self._replace(shape=shape)
        return form if form.volume[1:3] == (height, width) else None

    def of_one_slice(self) -> Form:
        kept = [n for n, role in enumerate(self.roles) if role != SLICE]
        roles, axes = ("".join(x[n : n + 1] for n in kept) for x in (self.roles, self.axes))
        return self._replace(shape=tuple(self.shape[n] for n in kept), roles=roles, axes=axes)


def _guessed_roles(shape: tuple[int, ...]) -> str:
    """The last two axes longer than 1 are the picture's, unless the last is far shorter."""
    axes, roles = [n for n, size in enumerate(shape) if size != 1], [SLICE] * len(shape)
    axes = axes if len(axes) > 1 else [*range(len(shape))] if len(shape) == 2 else axes
    if len(axes) > 2:
        *_, rows, columns, last = (shape[n] for n in axes)
        if last <= _MOST_COLOURS or _NARROW * last <= min(rows, columns) or rows == columns > last:
            roles[axes.pop()] = CHANNEL
    for axis, role in zip(reversed(axes), (COLUMN, ROW), strict=False):
        roles[axis] = role
    return "".join(roles)
