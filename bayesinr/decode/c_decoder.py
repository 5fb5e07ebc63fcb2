"""Which files the C decoder, and so the browser, cannot show, and leaves to this package."""

from bayesinr.codecs.registry.kinds import kind_of
from bayesinr.decode.file import CompressedFile
from bayesinr.io.held import why_not_in_c


def left_out(file: CompressedFile) -> str | None:
    """Return a few words on what kind of file this is, or `None` if the C decoder can show it."""
    source = file.container.source
    if source:
        form = file.container.form
        return why_not_in_c(file.layout, form, source.is_drawable, file.options.max_pixels)
    return "a siren file" if kind_of(file.prior_file) == "siren" else None
