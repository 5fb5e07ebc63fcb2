"""What a format's library finds in an instrument's file: its arrays, and what they mean.

A *bound* is `--max-error` or `--max-noise`, which lets the samples of measurements move.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image.form import CHANNEL, COLUMN, DTYPES, MOST_AXES, ROW, SLICE, Form

# An array is no measurement if one of these words is in its name, or in that of a group around it.
_LABEL_WORDS = re.compile(
    r"labels?|masks?|flags?|seg|segmap|segmentations?|class(es)?|annotations?|rois?|atlas"
    r"|ind(ex|ices)|idx|ids?|dq|qc|qa|qual(ity)?|bpm|badpix"
)
# These count only in its own name. They stand for coordinates, uncertainties and weights.
_COMPANION_WORDS = re.compile(
    r"coords?|coordinates?|positions?|x?lats?|latitudes?|x?lon[gs]?|longitudes?"
    r"|bnds|bounds|timestamps?"
    r"|wavelengths?|loglam|wcsdvarr|imarr|transforms?|affine|matrix|matrices"
    r"|rotations?|quaternions?|area|stat"
    r"|err|errors?|uncert|uncertaint(y|ies)|i?var|variances?|sigma|rms|wht|weights?|con|ctx"
)
_AXIS_NAMES = ("x", "y", "z", "t", "time", "times", "wave")  # These count only as a whole name.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBER = re.compile(r"\d+")
ANY_VALUE = (-math.inf, math.inf)


class Unsplit(ImageError):
    """The reason why a file's arrays cannot be taken out of it. It can still be kept whole."""


def damage(symptom: str) -> Unsplit:
    """Return the error for a file that no sound writer would have made."""
    return Unsplit(f"it may be damaged: {symptom}")


class Meaning(NamedTuple):
    """What a file's headers say of an array's values, as far as that matters to a bound."""

    is_measured: bool = True  # It is false for coordinates, labels, indices and uncertainties.
    unit: str = ""
    scale: float = 1  # Readers multiply the stored values by this, and then add `zero`.
    zero: float = 0
    blanks: tuple[float, ...] = ()  # The stored values that mean padding or no data.
    # A stored value outside this range is missing, or is not the number that it seems to be.
    valid_range: tuple[float, float] = ANY_VALUE
    saturation: float = math.inf  # A stored value from this one up is that of a full pixel.
    states_extremes: bool = False  # Whether a header gives the least or the greatest value.

    @property
    def has_sound_scale(self) -> bool:
        """Return whether its scale and its zero are finite, and tell any two values apart."""
        return self.scale != 0 and math.isfinite(self.scale + self.zero)


class StoredChunks(NamedTuple):
    """The blocks of one shape that an array is stored in, each with its samples in C order."""

    shape: tuple[int, ...]
    # Each one's offset in the file, in C order. One that was never written has `chunks.ABSENT`.
    starts: list[int]
    fill: bytes  # The stored sample that is read where nothing was written.


class StoredArray(NamedTuple):
    """An array of raw samples in a file."""

    name: str
    form: Form
    start: int = 0  # The offset from which its samples follow in C order, unless it has `chunks`.
    meaning: Meaning = Meaning()
    chunks: StoredChunks | None = None
    is_planar: bool = False  # Whether each slice stores its channels one after another.
    is_top_bit_flipped: bool = False  # As FITS stores the types of the sign that it lacks.
    is_named: bool = True  # Otherwise `name` was made up, and says nothing of what it holds.
    # Whether its library gives these very samples. It may instead reorder or convert them.
    is_as_read: bool = True
    # Its library changes any sample outside this range, by masking bits that are not in use.
    unmasked_range: tuple[float, float] = ANY_VALUE

    @property
    def name_pattern(self) -> str:
        """Return its name with `#` for each number, or an empty string if it is not named."""
        return _NUMBER.sub("#", self.name) if self.is_named else ""

    @property
    def sample_count(self) -> int:
        """Return the number of its samples."""
        return math.prod(self.form.shape)

    @property
    def nbytes(self) -> int:
        """Return the bytes that its samples take."""
        return self.sample_count * np.dtype(self.form.dtype).itemsize


class OpaqueArray(NamedTuple):
    """An array whose samples are not coded, as when they are compressed, and so stay bytes."""

    name: str
    sample_count: int


class Inventory(NamedTuple):
    """The arrays of a file."""

    arrays: Sequence[StoredArray] = ()
    opaque_arrays: Sequence[OpaqueArray] = ()
    why_lossless: str = ""  # Why no sample of the file may move, if none may.
    origin: int = 0  # The offset at which the format's own bytes start, after any of the writer's.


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
