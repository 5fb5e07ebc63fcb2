"""The section of a compressed file that gives an array's shape, axes and type.

It is varints: flags with the code of the type, the number of axes, and each axis's length and role.
Then comes a letter for each axis, or none. A type's *code* has its kind in bits 0 and 1, the log2
of its bytes in bits 2 and 3, and whether it is big-endian in bit 4.
"""

import math
import re

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.errors import damaged
from bayesinr.image.form import COLUMN, DTYPES, MOST_AXES, ROLES, ROW, Form

_KINDS = "uifb"  # numpy's letters for unsigned, signed, float and boolean.
_TWO_BITS = 0b11
_SIZE_SHIFT = 2
_BIG_ENDIAN = 0x10
_TIFF = 0x20  # The array was read from a TIFF.
_UNSHOWN = 0x40  # A viewer would change its values, by a palette for example.
_MOST_ELEMENTS = 2**56


def dtype_code(dtype: str) -> int:
    """Return the code of a type in numpy's notation, such as "<u2"."""
    kind_number = _KINDS.index(dtype[1])
    log_size = int(dtype[2]).bit_length() - 1
    code = kind_number | (log_size << _SIZE_SHIFT)
    if dtype.startswith(">"):
        code |= _BIG_ENDIAN
    return code


def dtype_of(code: int) -> str:
    """Return the type that a code stands for, in numpy's notation. Higher bits are ignored."""
    kind = _KINDS[code & _TWO_BITS]
    size = 1 << ((code >> _SIZE_SHIFT) & _TWO_BITS)
    if size == 1:
        order = "|"
    elif code & _BIG_ENDIAN:
        order = ">"
    else:
        order = "<"
    dtype = f"{order}{kind}{size}"
    if not DTYPES.fullmatch(dtype):
        raise damaged("its samples' type is impossible")
    return dtype


def pack_form(form: Form) -> bytes:
    """Return the content of a form's section."""
    flags = dtype_code(form.dtype)
    if form.is_tiff:
        flags |= _TIFF
    if not form.is_shown:
        flags |= _UNSHOWN
    axes = [
        length * len(ROLES) + ROLES.index(role)
        for length, role in zip(form.shape, form.roles, strict=True)
    ]
    return varints(flags, len(axes), *axes) + form.axes.encode()


def unpack_form(content: bytes) -> Form:
    """Return the form in a section's content, or raise `FormatError` if it is impossible."""
    cursor = Cursor(content)
    flags = cursor.varint()
    axis_count = cursor.varint()
    shape = []
    roles = ""
    for _ in range(min(axis_count, MOST_AXES)):
        length, role_number = divmod(cursor.varint(wide=True), len(ROLES))
        shape.append(length)
        roles += ROLES[role_number]
    names = cursor.rest().decode("latin-1")
    is_possible = (
        axis_count <= MOST_AXES
        and re.fullmatch("[A-Za-z]*", names)
        and len(names) in (0, axis_count)
        and roles.count(ROW) <= 1
        and roles.count(COLUMN) <= 1
        and math.prod(length for length in shape if length) <= _MOST_ELEMENTS
    )
    if not is_possible:
        raise damaged("its array's shape is impossible")
    return Form(
        tuple(shape),
        dtype_of(flags),
        roles,
        names,
        is_tiff=bool(flags & _TIFF),
        is_shown=not flags & _UNSHOWN,
    )
