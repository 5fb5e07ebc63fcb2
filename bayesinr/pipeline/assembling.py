"""From the containers of a picture's bands and pages to a file."""

from bayesinr.bitstream.container import Container, with_parts
from bayesinr.bitstream.writer import file_of
from bayesinr.codecs.loading import exact_prior_of
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.blobs import Blob


def exact_file(container: Container, prior: Prior | None) -> Blob:
    """One that needs no prior of the user's names a shipped one, which cannot be lost."""
    return file_of(container, exact_prior_of(prior).hash)


def assembled(picture: Picture, containers: list[Container], prior: Prior | None = None) -> Blob:
    """With a container for each of `picture.parts()`."""
    whole = with_parts(containers, [len(page.bands) for page in (picture, *picture.pages)])
    if prior is None or all(x.exact for x in containers):
        return exact_file(whole, prior)
    return file_of(whole, prior.hash)
