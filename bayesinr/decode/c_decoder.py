"""Which files the C decoder, and so the browser, cannot show, and leaves to this package."""

from bayesinr.bitstream.source import Packing
from bayesinr.codecs.registry.kinds import kind_of
from bayesinr.decode.file import CompressedFile
from bayesinr.io.formats.jpeg.layout import JpegLayout
from bayesinr.io.formats.jpeg.segments import rare_kind_of
from bayesinr.io.held import why_not_in_c
from bayesinr.io.whole import Whole

_JPEG_XL = (
    "a JPEG that a release before 4.0 stored as JPEG XL; decompress it, and compress it again"
)


def left_out(file: CompressedFile) -> str | None:
    """Return a few words on what kind of file this is, or `None` if the C decoder can show it."""
    source = file.container.source
    if source and source.packing == Packing.JPEG_XL:
        return _JPEG_XL
    if source:
        form = file.container.form
        return why_not_in_c(file.layout, form, source.is_drawable, file.options.max_pixels)
    return "a siren file" if kind_of(file.prior_file) == "siren" else None


def left_out_of_browsers(file: CompressedFile) -> str | None:
    """Return a few words on what kind of file this is, or `None` if the viewer can show it.

    The C decoder restores any JPEG, but browsers then draw only the usual kinds.
    """
    kind = left_out(file)
    if kind or not file.container.source or not isinstance(file.layout, Whole):
        return kind
    if file.container.holds_coefficients:  # The remainder has all the JPEG's headers.
        jpeg = JpegLayout.unpack(file.layout.content, file.options.max_pixels).remainder
    else:
        jpeg = file.layout.join([], compact=False)
    return rare_kind_of(jpeg)
