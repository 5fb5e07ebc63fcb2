"""From the containers of a picture's bands and pages to a file."""

from bayesinr.format.container import Container, pack, with_parts
from bayesinr.images.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import read_prior
from bayesinr.settings import DEFAULT_PRIOR


def without_prior(container: Container) -> bytes:
    """A file that needs no prior names a shipped one, which cannot be lost."""
    return pack(container, read_prior(DEFAULT_PRIOR).hash)


def assembled(picture: Picture, containers: list[Container], prior: Prior | None = None) -> bytes:
    """With a container for each of `picture.parts()`."""
    whole = with_parts(containers, [len(page.bands) for page in (picture, *picture.pages)])
    if prior is None or all(x.exact for x in containers):
        return without_prior(whole)
    return pack(whole, prior.hash)
