"""HEIF and AVIF, which share a container and differ in how their pictures are coded.

Both are read. Only AVIF is written. HEIF needs the `heif` extra, which brings Pillow a plugin.
"""

from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Refusal, Writer
from bayesinr.io.formats.heif.reading import read_avif, read_heif
from bayesinr.io.formats.heif.scrubbing import scrub
from bayesinr.io.formats.heif.writing import HELD_PNG_TAGS, no_room_for, prepare, write


def _register_heif_plugin() -> None:
    """Let Pillow open HEIF. Raises `ImportError` if the extra is not installed."""
    import pillow_heif

    pillow_heif.register_heif_opener()


_COLOUR = Feature.PROFILE | Feature.CODE_POINTS

AVIF_FORMAT = FileFormat(
    name="AVIF",
    suffixes=(".avif", ".avifs"),
    signature=rb"....ftypavi[fs]",
    pillow=PillowReader(read_avif, may_crash=True),
    writer=Writer(
        write,
        Feature.ALPHA | Feature.DEPTH | _COLOUR | Feature.EXIF | Feature.XMP,
        is_lossy=True,
        no_room_for=no_room_for,
        prepare=prepare,
        foreign_tags=HELD_PNG_TAGS,
    ),
    scrub=scrub,
)

# An AVIF may have the brand `mif1` or `msf1` too. Pillow tries it as an AVIF first.
FORMAT = FileFormat(
    name="HEIF",
    suffixes=(".heic", ".heif", ".hif", ".heics", ".heifs"),
    signature=rb"....ftyp(he[iv][cxms]|m[is]f1)",
    pillow=PillowReader(read_heif, may_crash=True, register_plugin=_register_heif_plugin),
    refusal=Refusal(
        "HEIC needs the heif extra: pip install '.[heif]' in the checkout",
        is_for_missing_plugin=True,
    ),
    scrub=scrub,
)
