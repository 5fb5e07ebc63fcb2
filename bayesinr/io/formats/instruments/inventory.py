"""What a format's library finds in an instrument's file: its arrays, and what they mean."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.image.form import CHANNEL, COLUMN, DTYPES, MOST_AXES, ROW, SLICE, Form

# An array is no measurement if one of these words is in its name, or in that of a group around it.
_LABEL_WORDS = re.compile(
    r"labels?|masks?|flags?|seg|segmap|segmentations?|class(es)?|annotations?|rois?|atlas"
    r"|ind(ex|ices)|idx|ids?|dq|qc|qa|qual(ity)?|bpm|badpix"
)
# These count only in its own name. They stand for coordinates, uncertainties and weights.
_COMPANION_WORDS = re.compile(
    r"coords?|coordinates?|positions?|lat|latitude|lon|longitude|bnds|bounds|timestamps?"
    r"|wavelengths?|loglam|wcsdvarr|imarr|transforms?|affine|matrix"
    r"|err|errors?|uncert|uncertaint(y|ies)|i?var|variances?|sigma|rms|wht|weights?|con|ctx"
)
_AXIS_NAMES = ("x", "y", "z", "t", "time", "times", "wave")  # These count only as a whole name.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Meaning(NamedTuple):
    """What a file's headers say of an array's values, as far as that matters to a bound."""

    is_measured: bool = True  # It is false for coordinates, labels, indices and uncertainties.
    unit: str = ""
    scale: float = 1  # Readers multiply the stored values by this, and then add `zero`.
    zero: float = 0
    blanks: tuple[float, ...] = ()  # The stored values that mean padding or no data.
    # A stored value outside this range is missing, or is not the number that it seems to be.
    valid_range: tuple[float, float] = (-math.inf, math.inf)
    states_extremes: bool = False  # Whether a header gives the least or the greatest value.


class StoredChunks(NamedTuple):
    """The blocks of one shape that an array is stored in, each with its samples in C order."""

    shape: tuple[int, ...]
    starts: list[int]  # Each one's offset in the file, in C order, or 0 if it was never written.
    fill: bytes  # The stored sample that is read where nothing was written.


class StoredArray(NamedTuple):
    """An array of raw samples in a file."""

    name: str
    form: Form
    start: int = 0  # The offset from which its samples follow in C order, unless it has `chunks`.
    meaning: Meaning = Meaning()
    chunks: StoredChunks | None = None
    is_planar: bool = False  # Whether each slice stores its channels one after another.

    @property
    def size(self) -> int:
        """Return the number of its samples."""
        return math.prod(self.form.shape)

    @property
    def nbytes(self) -> int:
        """Return the bytes that its samples take."""
        return self.size * np.dtype(self.form.dtype).itemsize


class Inventory(NamedTuple):
    """The arrays of a file."""

    arrays: Sequence[StoredArray] = ()
    packed_size: int = 0  # The samples of the largest picture that is not raw, and so stays bytes.
    why_lossless: str = ""  # Why no sample of the file may move, if none may.


HAS_CHECKSUM = "it holds a checksum of its samples"


def picture_roles(axis_count: int, *, has_channels: bool = False) -> str:
    """Return the roles of axes that end with rows and columns, and then any channels."""
    last_roles = ROW + COLUMN + (CHANNEL if has_channels else "")
    return (SLICE * axis_count + last_roles)[-axis_count:]


def form_of(shape: Sequence[int], dtype: np.dtype, roles: str, axes: str = "") -> Form | None:
    """Return the form of a stored array, or `None` if it is empty or its type cannot be coded.

    Complex numbers get a further axis, whose two channels are their real and imaginary parts.
    """
    lengths = tuple(map(int, shape))
    if dtype.kind == "c":
        lengths += (2,)
        roles += CHANNEL
        axes += "C" if axes else ""
        dtype = np.empty(0, dtype).real.dtype
    # One place stays free for the axis along which like arrays are stacked.
    if not 0 < len(lengths) < MOST_AXES or min(lengths) < 1 or not DTYPES.fullmatch(dtype.str):
        return None
    return Form(lengths, dtype.str, roles, axes)


def names_a_measurement(path: str) -> bool:
    """Return whether an array may hold measurements, to judge by its name after any groups'."""
    name = path.rpartition("/")[2]
    if any(_LABEL_WORDS.fullmatch(word.lower()) for word in _WORD.findall(path)):
        return False
    if any(_COMPANION_WORDS.fullmatch(word.lower()) for word in _WORD.findall(name)):
        return False
    return name.lower() not in _AXIS_NAMES
