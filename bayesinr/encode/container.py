"""Step 4 of encoding: putting the containers of a picture's parts together, and writing the file.

A *part* is one band of one page. Each has a container, and the first holds all the others.
"""

from bayesinr.bitstream.container import Container, Section, with_parts
from bayesinr.bitstream.envelope import ID_BYTES
from bayesinr.bitstream.writer import file_of, pack
from bayesinr.encode.coded import Coded
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import read_prior
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import EXACT_PRIOR, JPEG_PRIOR

_ANY_HASH = bytes(ID_BYTES)  # A file has the same size whichever prior it names.


def write_file(coded: Coded, prior: Prior) -> Blob:
    """Return the file. If it needs no prior of the user's, it names one that cannot be lost."""
    if coded.uses_prior:
        return file_of(coded.container, prior.hash)
    shipped_name = JPEG_PRIOR if coded.container.holds_coefficients else EXACT_PRIOR
    return file_of(coded.container, read_prior(shipped_name).hash)


def assemble(picture: Picture, parts: list[Container]) -> Container:
    """Return the container of a whole file, given one for each of `picture.parts()`."""
    return with_parts(parts, [len(page.bands) for page in (picture, *picture.pages)])


def file_size(container: Container) -> int:
    """Return how many bytes a container's file will have."""
    if container.tiles:  # These may be huge, so they are not copied.
        return len(pack(container, _ANY_HASH)) + len(container.tiles.data)
    return len(file_of(container, _ANY_HASH))


def marked_lossless(container: Container) -> Container:
    """Return a container of exact samples, with the mark that says its source had nothing more."""
    assert container.exact
    return container.adding({Section.EXACT: container.exact._replace(is_lossless=True).pack()})
