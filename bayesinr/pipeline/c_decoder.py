"""Which files the C decoder, and so the browser, leaves to this package."""

from bayesinr.codecs.registry.kinds import kind_of
from bayesinr.io.held import why_not_in_c
from bayesinr.pipeline.opened import Opened


def left_out(opened: Opened) -> str | None:
    """What kind of file it is, if it is left out."""
    source, form = opened.container.source, opened.container.form
    if not source:
        kind = kind_of(opened.prior_file)
        return "a siren file" if kind == "siren" else None
    return why_not_in_c(opened.layout, form, source.is_drawable, opened.how.max_pixels)
