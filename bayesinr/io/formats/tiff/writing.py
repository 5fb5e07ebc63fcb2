"""Writing a picture as a TIFF in Deflate strips, with all its pages, bands, masks and tags.

tifffile is not used, since it cannot write EXIF's directories, or leave a maker note where it lay.
"""

import json
from dataclasses import replace

import numpy as np

from bayesinr.image import calibration, exif, ifd
from bayesinr.image.form import Form
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.masks import has_mask, valid_samples
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.bits import packed_bytes
from bayesinr.io.file_format import Written
from bayesinr.io.formats.tiff import codes
from bayesinr.io.raster.coding import stored_rows_of
from bayesinr.io.raster.geometry import (
    DIFFERENCES,
    FORMAT_OF_KIND,
    NO_PREDICTOR,
    Compression,
    Raster,
)
from bayesinr.losses import Loss, LossKind

_STRIP_BYTES = 2**18  # Before compression.
_MOST_CLASSIC_BYTES = 2**32 - 2**28  # With more samples than these, the file is a BigTIFF.
_IMAGEJ_BIG_ENDIAN = b"IJIJ"  # How ImageJ's block starts in that byte order.
_TAG_OF_TEXT = {  # By the key that PNG has for it.
    "Title": codes.DOCUMENT_NAME,
    "Description": codes.DESCRIPTION,
    "Comment": codes.DESCRIPTION,
    "Author": codes.ARTIST,
    "Copyright": codes.COPYRIGHT,
    "Software": codes.SOFTWARE,
}
_TEXT_LOST = Loss(LossKind.METADATA, "TIFF cannot hold all of the text")


class NewTiff:
    """A TIFF that is being built. Each page's samples are appended, and then its directory."""

    def __init__(self, style: Style) -> None:
        """Start with a header that points to no page."""
        self.style = style
        self.data = bytearray(style.header(0))
        self._link = len(self.data) - style.word.size  # Where the next directory's offset belongs.

    def pad(self) -> None:
        """Make the file's length even, as TIFF asks of the offset of what comes next."""
        self.data += bytes(len(self.data) % 2)

    def offsets_entry(self, numbers: list[int]) -> Entry:
        """Return an entry of offsets or lengths, in the type that this style has for them."""
        return Entry.of(ifd.LONG8 if self.style.is_big else ifd.LONG, *numbers)

    def add_directory(self, directory: Directory) -> None:
        """Append a page's directory, and link it into the chain of pages."""
        self.pad()
        start = len(self.data)
        self.style.word.pack_into(self.data, self._link, start)
        self.data += ifd.write_directory(directory, start, self.style)
        self._link = ifd.link_of(self.data, start, self.style)


def write(picture: Picture) -> Written:
    """Return the picture as a TIFF, with a page for each of its pages and each of their masks."""
    pages = [(page, np.atleast_3d(samples_of(page))) for page in (picture, *picture.pages)]
    file = NewTiff(_style_for(picture, sum(samples.nbytes for _, samples in pages)))
    losses = []
    for page, samples in pages:
        tags, text_losses = _tags_of(page)
        losses += text_losses
        note = exif.note_of(tags)
        if note and page is picture and exif.style_of(page.metadata.exif) == file.style:
            # EXIF starts as a TIFF does. So with the block first, the note's offsets still hold.
            file.data += page.metadata.exif[len(file.data) :]
            file.pad()
            tags = exif.with_note_pinned(tags, note)
        elif note:
            tags = exif.without_note(tags)
            losses.append(exif.NOTE_LOST)
        file.add_directory(tags | _add_page_samples(file, page, samples, tags))
        if has_mask(replace(page, pages=())):
            file.add_directory(_add_mask(file, page))
    return Written(bytes(file.data), tuple(losses))


def _style_for(picture: Picture, sample_bytes: int) -> Style:
    """Return the style to write in. ImageJ's block and a maker note each need their byte order."""
    imagej_block = calibration.as_entries(picture.calibration).get(calibration.IMAGEJ)
    if imagej_block is None:
        order = (exif.style_of(picture.metadata.exif) or Style()).order
    else:
        order = ">" if imagej_block.data.startswith(_IMAGEJ_BIG_ENDIAN) else "<"
    return Style(order, is_big=sample_bytes > _MOST_CLASSIC_BYTES)


def _tags_of(page: Picture) -> tuple[Directory, list[Loss]]:
    """Return the tags of a page's metadata and calibration, and the loss of any text."""
    metadata = page.metadata
    meaning = calibration.as_entries(page.calibration)
    if page.form and not page.form.is_tiff:
        meaning[codes.DESCRIPTION] = _shape_note(page.form)
    directory = exif.filtered(exif.parse(metadata.exif), lambda path: path[0] in exif.DESCRIPTIVE)
    loses_text = codes.DESCRIPTION in directory and codes.DESCRIPTION in meaning
    for key, text in metadata.text:
        code = _TAG_OF_TEXT.get(key)
        entry = Entry.of_text(text.encode(errors="replace"))
        if code is None or code in meaning or directory.setdefault(code, entry) != entry:
            loses_text = True
    blocks = {
        codes.XMP: Entry(ifd.BYTE, metadata.xmp),
        codes.IPTC: Entry(ifd.UNDEFINED, metadata.iptc),
        codes.PROFILE: Entry(ifd.UNDEFINED, page.profile),
    }
    directory |= {code: entry for code, entry in blocks.items() if entry.data}
    if codes.X_RESOLUTION not in meaning:
        across, down, per_inch = page.resolution or (1, 1, False)
        directory[codes.X_RESOLUTION] = ifd.rational(across)
        directory[codes.Y_RESOLUTION] = ifd.rational(down)
        directory[codes.RESOLUTION_UNIT] = _short(codes.INCH if per_inch else codes.NO_UNIT)
    tags = calibration.as_entries(metadata.tags) | directory | meaning
    return tags, [_TEXT_LOST] if loses_text else []


def _shape_note(form: Form) -> Entry:
    """Return the description in which tifffile notes an array's shape and any names of its axes."""
    fields: dict[str, object] = {"shape": [form.shape[axis] for axis in form.order]}
    if form.axes:
        fields["axes"] = "".join(form.axes[axis] for axis in form.order).upper()
    return Entry.of_text(json.dumps(fields).encode())


def _add_page_samples(
    file: NewTiff, page: Picture, samples: np.ndarray, tags: Directory
) -> Directory:
    """Append a page's (height, width, samples), and return the tags that say how they are stored.

    The page's other `tags` may ask for its source's depth, planes and photometric model.
    """
    word_bits = 8 * samples.itemsize
    bits = exif.number(tags, codes.BITS_PER_SAMPLE) or word_bits
    if not word_bits - 8 < bits <= word_bits:
        bits = word_bits
    in_planes = exif.number(tags, codes.PLANAR_CONFIGURATION) == codes.IN_PLANES
    storage = _add_strips(file, samples, bits, in_planes)
    model = codes.RGB if page.pixels.shape[2] == 3 else codes.BLACK_IS_ZERO
    storage[codes.PHOTOMETRIC] = tags.get(codes.PHOTOMETRIC, _short(model))
    extras = [] if page.alpha is None else [codes.ALPHA]
    extras += [codes.UNSPECIFIED for _ in page.bands]
    if extras:
        storage[codes.EXTRA_SAMPLES] = _short(*extras)
    return storage


def _add_mask(file: NewTiff, page: Picture) -> Directory:
    """Append a page's mask as GDAL's internal one, and return the tags of the mask's own page."""
    valid = valid_samples(page)
    if (valid == valid[..., :1]).all():
        valid = valid[..., :1]
    further_planes = valid.shape[2] - 1
    storage = _add_strips(file, valid.view(np.uint8), bits=1, in_planes=further_planes > 0)
    storage[codes.NEW_SUBFILE_TYPE] = Entry.of(ifd.LONG, codes.IS_MASK)
    storage[codes.PHOTOMETRIC] = _short(codes.TRANSPARENCY_MASK)
    if further_planes:
        storage[codes.EXTRA_SAMPLES] = _short(*[codes.UNSPECIFIED] * further_planes)
    return storage


def _add_strips(file: NewTiff, samples: np.ndarray, bits: int, in_planes: bool) -> Directory:
    """Append (height, width, samples) as strips of this depth, and return the tags to read them."""
    import imagecodecs

    height, width, count = samples.shape
    channels = 1 if in_planes else count
    is_packed = bits < 8 * samples.itemsize
    raster = Raster(
        height=height,
        width=width,
        channels=channels,
        bits=bits,
        row_bytes=packed_bytes(width * channels, bits),
        segment_height=min(max(_STRIP_BYTES // samples[0].nbytes, 1), height),
        segment_width=width,
        planes=count // channels,
        is_big_endian=file.style.order == ">",
        predictor=NO_PREDICTOR if is_packed or samples.dtype.kind == "f" else DIFFERENCES,
    )
    offsets = []
    lengths = []
    for segment in map(raster.segment, range(raster.segment_count)):
        window = samples[segment.rows.start : segment.rows.stop, :, segment.channels]
        if is_packed:
            window = window.clip(max=2**bits - 1)
        strip = imagecodecs.deflate_encode(stored_rows_of(raster, window).tobytes())
        offsets.append(len(file.data))
        lengths.append(len(strip))
        file.data += strip
        file.pad()
    storage: Directory = {
        codes.WIDTH: Entry.of(ifd.LONG, width),
        codes.HEIGHT: Entry.of(ifd.LONG, height),
        codes.SAMPLES_PER_PIXEL: _short(count),
        codes.BITS_PER_SAMPLE: _short(*[bits] * count),
        codes.PLANAR_CONFIGURATION: _short(codes.IN_PLANES if in_planes else codes.SIDE_BY_SIDE),
        codes.COMPRESSION: _short(Compression.DEFLATE),
        codes.PREDICTOR: _short(raster.predictor),
        codes.ROWS_PER_STRIP: Entry.of(ifd.LONG, raster.segment_height),
        codes.STRIP_OFFSETS: file.offsets_entry(offsets),
        codes.STRIP_LENGTHS: file.offsets_entry(lengths),
    }
    if samples.dtype.kind != "u":
        storage[codes.SAMPLE_FORMAT] = _short(*[FORMAT_OF_KIND[samples.dtype.kind]] * count)
    return storage


def _short(*numbers: int) -> Entry:
    """Return an entry of 16-bit numbers."""
    return Entry.of(ifd.SHORT, *numbers)
