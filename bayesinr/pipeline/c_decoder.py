"""Which files the C decoder, and so the browser, leaves to this package."""

from bayesinr.codecs.registry.kinds import kind_of
from bayesinr.image.scale import needs_scale
from bayesinr.io.formats import plain
from bayesinr.io.formats.npy.layout import Npy
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.png.layout import Png
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff.layout import slices_of
from bayesinr.io.formats.tiff.pages import ALPHA, PREMULTIPLIED, extras_of
from bayesinr.io.raster.layout import Rasters, Skeleton
from bayesinr.io.reading import explained
from bayesinr.pipeline.opened import Opened


def _of_tiff(layout: Rasters, max_pixels: int) -> str | None:
    with explained(), tiff_pages.listed(Skeleton(layout), max_pixels) as own:
        if any(page.photometric >= tiff_pages.INKS for page in own.pages):
            return "a TIFF in CMYK, Lab or YCbCr"
        if not slices_of(own, layout) or any(page.is_subifd for page in own.pages):
            return "a TIFF with a page that is not held as samples"
        for extras in (extras_of(x) for x in own.pages if not needs_scale(x.dtype)):
            if extras[:1] != [ALPHA] and {ALPHA, PREMULTIPLIED} & {*extras}:
                return "a TIFF whose alpha is premultiplied, or follows a further band"
    return None


def left_out(opened: Opened) -> str | None:
    """What kind of file it is, if it is left out."""
    source, form = opened.container.source, opened.container.form
    if not source:
        kind = kind_of(opened.prior_file)
        return "a siren file" if kind == "siren" else None
    layout = opened.layout
    if isinstance(layout, Npy) or (isinstance(layout, Rasters) and form and form.is_shown):
        return None
    if not source.is_drawable or not isinstance(layout, Png | Rasters):
        return "a file that is kept as bytes"
    if isinstance(layout, Png):
        names = {name for name, _ in png.chunks(png.MAGIC + layout.before)}
        is_hidden = b"acTL" in names and b"fcTL" not in names
        return "an animation that hides its default image" if is_hidden else None
    if layout.remainder.startswith(tiff_pages.MAGICS):
        return _of_tiff(layout, opened.how.max_pixels)
    return None if plain.is_pnm(layout.remainder) else "a BMP or a TGA"
