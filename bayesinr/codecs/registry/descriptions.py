"""Describing a payload of any kind, for `info`. It imports numpy only to load a prior."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from bayesinr.bitstream.container import Container
from bayesinr.codecs.description import Description
from bayesinr.errors import damaged

if TYPE_CHECKING:
    from bayesinr.priors.prior import Prior


def describe(container: Container, kind: str, load_prior: Callable[[], Prior]) -> Description:
    """Return the settings of a container's one payload, and the sizes of that payload's parts.

    `kind` is that of the file's prior. `load_prior` is called only if the payload needs it.
    """
    if container.exact:  # A file may hold exact samples, whatever the kind of its prior.
        facts = {"max_error": container.exact.max_error}
        return Description(facts, sizes={"samples": len(container.payload)})
    match kind:
        case "bayes":
            from bayesinr.codecs.bayes.payload import describe as describe_bayes

            return describe_bayes(container, load_prior)
        case "photo":
            from bayesinr.codecs.photo.payload import describe as describe_photo

            return describe_photo(container, load_prior)
        case "siren":
            from bayesinr.codecs.siren.payload import describe as describe_siren

            return describe_siren(container, load_prior)
    raise damaged("its payload is not of its prior's kind")


def describe_coefficients(data: bytes) -> Description:
    """Return the sizes of the parts of one JPEG frame's payload, and its posterior's bits."""
    from bayesinr.codecs.jpeg.payload import describe as describe_jpeg

    return describe_jpeg(data)
