"""The errors of reading a file, each in one line that gives its cause."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from bayesinr.errors import BayesinrError, ImageError, LimitError

WAY_TO_KEEP = "--lossless keeps the file as it is, metadata and all"
_KINDS_OF_NUMBER = {"f": "floating point", "c": "complex", "i": "signed"}


class Undrawn(ImageError):
    """A sound file whose picture cannot be read right. It can still be kept whole."""

    def __init__(
        self, cause: str, *, is_measurement: bool = False, size: tuple[int, int] = (1, 1)
    ) -> None:
        """Keep what is known of the picture. `size` is its (width, height)."""
        super().__init__(cause)
        self.is_measurement = is_measurement
        self.size = size


def undrawn_samples(dtype: np.dtype, size: tuple[int, int] = (1, 1)) -> Undrawn:
    """Return the error for a picture whose samples are of a type that its reader cannot give."""
    kind = _KINDS_OF_NUMBER.get(dtype.kind, f"{8 * dtype.itemsize}-bit")
    return Undrawn(f"its samples are {kind}", is_measurement=True, size=size)


@contextmanager
def explained() -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one of this package's errors."""
    try:
        yield
    except (BayesinrError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise ImageError(f"reading it needs {error.name}; install it") from error
    except Image.DecompressionBombError as error:
        raise LimitError(f"over the pixel limit, which --max-pixels raises: {error}") from error
    except UnidentifiedImageError as error:
        raise ImageError("cannot read the image: its header is damaged") from error
    except Exception as error:  # Image readers raise nearly every type on a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ImageError(f"cannot read the image: {cause or type(error).__name__}") from error
