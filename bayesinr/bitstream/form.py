"""The section that gives an array's shape, axes and type."""

import math
import re

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.errors import damaged
from bayesinr.image.form import COLUMN, DTYPES, MOST_AXES, ROLES, ROW, Form

_KINDS = "uifb"
_BIG_ENDIAN, _TIFF, _UNSHOWN = 16, 32, 64


def dtype_code(dtype: str) -> int:
    return (
        _KINDS.index(dtype[1]) | int(dtype[2]).bit_length() - 1 << 2 | _BIG_ENDIAN * (">" in dtype)
    )


def dtype_of(code: int) -> str:
    size = 1 << (code >> 2 & 3)
    dtype = f"{'|' if size == 1 else '>' if code & _BIG_ENDIAN else '<'}{_KINDS[code & 3]}{size}"
    if not DTYPES.fullmatch(dtype):
        raise damaged("its samples' type is impossible")
    return dtype


def pack_form(form: Form) -> bytes:
    flags = dtype_code(form.dtype) | _TIFF * form.is_tiff | _UNSHOWN * (not form.is_shown)
    sizes = (4 * size + ROLES.index(x) for size, x in zip(form.shape, form.roles, strict=True))
    return varints(flags, len(form.shape), *sizes) + form.axes.encode()


def unpack_form(content: bytes) -> Form:
    flags, count = (cursor := Cursor(content)).varint(), cursor.varint()
    axes = [divmod(cursor.varint(wide=True), 4) for _ in range(min(count, MOST_AXES))]
    shape, roles = tuple(x for x, _ in axes), "".join(ROLES[x] for _, x in axes)
    names = cursor.rest().decode("latin-1")
    if (
        count > MOST_AXES
        or not re.fullmatch(f"([A-Za-z]{{{count}}})?", names)
        or max(map(roles.count, (ROW, COLUMN))) > 1
        or math.prod(filter(None, shape)) > 2**56
    ):
        raise damaged("its array's shape is impossible")
    return Form(shape, dtype_of(flags), roles, names, bool(flags & _TIFF), not flags & _UNSHOWN)
