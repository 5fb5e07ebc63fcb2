"""From a function that finds a file's arrays to a whole `FileFormat`.

Such a file is compressed in one of two ways. Usually it is *kept*: the compressed file gives it
back, with all its headers. Under a lossy target or `--strip-metadata`, only its picture is coded.

A file that is kept is never refused because its arrays cannot be found. It is then kept *whole*, as
its bytes, and a note says why.
"""

from collections.abc import Callable
from dataclasses import dataclass

from bayesinr.bitstream.rescaling import UNSCALED, Rescaling, rescaling_of
from bayesinr.bitstream.source import SourceHeader
from bayesinr.errors import BayesinrError, ImageError
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import pages_of_array
from bayesinr.io.failures import WAY_TO_KEEP
from bayesinr.io.file_format import FileFormat, Splitter
from bayesinr.io.formats.instruments.calling import Finder, call_quietly
from bayesinr.io.formats.instruments.inventory import Inventory, Unsplit, damage
from bayesinr.io.formats.instruments.splitting import Parts, take_apart
from bayesinr.io.gzip_files import DAMAGED, gzip_header_of, start_of_content, unzipped
from bayesinr.io.layout import Layout, Split
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage
from bayesinr.io.part import ArrayPart, HeldSamples, Part
from bayesinr.io.raster.chunked import ChunkedLayout
from bayesinr.io.raster.gzipped import GzipLayout, check_not_a_bomb
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.source import Keeping, SourceFile, source_of_array
from bayesinr.limits import MAX_METADATA_BYTES, check_file_size, check_parts, streamed_limit
from bayesinr.losses import Loss, LossKind
from bayesinr.runtime.blobs import Blob

_INSTALL = "pip install 'bayesinr[lab]'"
_OTHER_ARRAYS_LOST = Loss(LossKind.PICTURES, "only its main array is kept")
_UNKNOWN_SIZE = (1, 1)  # A compressed file has this width and height if it has no picture.


class _MissingLibrary(Unsplit):
    """The library that finds a format's arrays is not installed."""


@dataclass(frozen=True, kw_only=True)
class Instrument:
    """A format whose arrays a library finds."""

    name: str
    library: str
    find_arrays: Finder
    usual_saving: int  # In per cent of a file that is kept whole.
    is_gzipped: bool = False  # Then `find_arrays` gets only the start of the content.
    # Whether a file names a person. It is then kept with all its headers, or else not at all.
    is_personal: bool = False

    def file_format(
        self,
        suffixes: tuple[str, ...],
        signature: bytes,
        confirms_signature: Callable[[bytes], bool] | None = None,
        has_later_signature: Callable[[Blob], bool] | None = None,
    ) -> FileFormat:
        """Return the format of the files that have this signature, whatever their names are.

        The arguments are the fields of `FileFormat` that have their names.
        """
        splitter: Splitter = Splitter(
            layout=GzipLayout if self.is_gzipped else RasterLayout,
            split=self._split,
            variants=(ChunkedLayout,),
            open_unread=self._open_unread,
            read_part=self._read_part,
        )
        return FileFormat(
            name=self.name,
            suffixes=suffixes,
            suffixes_are_synonyms=True,
            signature=signature,
            confirms_signature=confirms_signature,
            has_later_signature=has_later_signature,
            piped_suffix=suffixes[0],
            is_known_by_suffix=False,
            why_only_kept=self._why_not_as_picture,
            is_always_kept=self.is_personal,
            read=self._read,
            count_pixels=self._count_pixels,
            splitter=splitter,
        )

    @property
    def _why_not_as_picture(self) -> str:
        """Return why a file is left alone by a run that would code only its picture."""
        if self.is_personal:
            return f"it is a {self.name} file, which is never made lossy or anonymous"
        return f"its {self.name} headers would be lost"

    def _headers_lost(self, rescaling: Rescaling) -> Loss:
        """Return the loss of a picture that is taken out of such a file, with its stored values."""
        text = f"its {self.name} headers are not kept, so it has the stored values"
        if rescaling != UNSCALED:
            text += (
                f"; multiply those by {rescaling.gain:.10g} and add {rescaling.zero:.10g} to get "
                "the values that the headers mean"
            )
        if self.is_personal:
            text += "; leaving the headers out does not make it anonymous, as a picture can show a "
            text += "name or a face"
        return Loss(LossKind.CALIBRATION, text)

    def _inventory_of(self, file: Blob) -> Inventory:
        """Return a file's arrays, or raise `Unsplit` if its library is missing or fails."""
        try:
            headers = start_of_content(file) if self.is_gzipped else file
            return call_quietly(self.find_arrays, headers)
        except (BayesinrError, MemoryError):
            raise
        except ImportError as error:
            raise _MissingLibrary(f"{self.library} is not installed; {_INSTALL}") from error
        except Exception as error:  # These libraries raise nearly every type on a damaged file.
            raise damage(f"{self.library} finds no samples") from error

    def _count_pixels(self, file: Blob) -> int:
        """Return the pixels of all a file's arrays, or raise `Unsplit`."""
        return sum(array.form.pixels for array in self._inventory_of(file).arrays)

    def _parts_of(self, file: Blob, max_pixels: int) -> Parts:
        """Return a file taken apart, or raise `Unsplit`."""
        inventory = self._inventory_of(file)
        if not self.is_gzipped or not inventory.arrays:
            return take_apart(file, inventory, max_pixels)
        end = max(array.start + array.nbytes for array in inventory.arrays)
        check_not_a_bomb(len(file), end, max_pixels)
        try:
            content = unzipped(file, end + MAX_METADATA_BYTES)
        except DAMAGED as error:
            raise damage("its gzip stream is broken") from error
        parts = take_apart(content, inventory, max_pixels)
        if isinstance(parts.split.layout, RasterLayout):
            layout = GzipLayout(gzip_header_of(file), parts.split.layout)
            return parts._replace(split=parts.split._replace(layout=layout))
        # No array could be coded, as when its rows are too long. So the content would be kept
        # whole, and the gzip file itself is kept in its place.
        return take_apart(file, inventory._replace(arrays=()), max_pixels)

    def _parts_or_bytes(self, file: Blob, max_pixels: int) -> tuple[Parts, str]:
        """Return a file taken apart, or else as its bytes and with a note that says why."""
        check_file_size(len(file), streamed_limit(max_pixels))
        try:
            return self._parts_of(file, max_pixels), ""
        except _MissingLibrary as error:
            note = (
                f"it is kept whole, since {error} would make it about {self.usual_saving}% "
                "smaller, unless its samples are compressed already"
            )
        except Unsplit as error:
            note = f"it is kept whole, since {error}"
        return take_apart(file, Inventory(), max_pixels), note

    def _split(self, file: Blob, max_pixels: int) -> Split:
        """Return a file's samples and its layout."""
        parts, _ = self._parts_or_bytes(file, max_pixels)
        return parts.split

    def _open_unread(
        self, file: Blob, suffix: str, keeping: Keeping, max_pixels: int
    ) -> SourceFile | None:
        """Return a file that is to be kept, or `None` if this run codes only its picture."""
        if not keeping.takes(is_measurement=True):
            return None
        parts, note = self._parts_or_bytes(file, max_pixels)
        return _source_of(parts, suffix, max_pixels)._replace(
            data=file if isinstance(file, bytes) else None,
            notes=(note,) if note else (),
            bound_notes=parts.bound_notes,
            stays_lossless=all(volume.exact for volume in parts.split.samples),
        )

    def _read(self, data: bytes, limits: Limits) -> list[DecodedPage]:
        """Return a page for each slice of a file's main array, or raise an `ImageError`."""
        parts = self._parts_of(data, limits.max_pixels)
        form = parts.split.form
        if not form:
            raise ImageError(f"its picture is not stored as plain samples; {WAY_TO_KEEP}")
        main = parts.split.samples[0]
        pages = pages_of_array(lambda: form.array_of(main.values[:, :]), form, limits)
        # A volume has its no-data value once for each channel. A page can declare one only if it
        # has a single channel.
        for page in pages:
            page.no_data = main.keys[0] if len(main.keys) == 1 else None
        pages[0].losses.append(self._headers_lost(Rescaling(main.gain, main.zero)))
        if len(parts.forms) > 1:
            pages[0].losses.append(_OTHER_ARRAYS_LOST)
        return pages

    def _read_part(self, layout: Layout, samples: HeldSamples, part: Part) -> Picture | None:
        """Return the picture of a part of a held file. That needs no library."""
        if not part.form:
            return None
        wanted = ArrayPart.of(part.form, part, samples.shapes)
        rescaling = rescaling_of(wanted.volume, part.rescalings)
        picture = wanted.picture(samples, part).losing(self._headers_lost(rescaling))
        main_pages = part.form.volume[0]
        if part.page is None and part.page_count > main_pages:
            hint = f"the others are --page {main_pages + 1} to {part.page_count}"
            text = f"{_OTHER_ARRAYS_LOST.text}; {hint}"
            return picture.losing(_OTHER_ARRAYS_LOST._replace(text=text))
        return picture


def _source_of(parts: Parts, suffix: str, max_pixels: int) -> SourceFile:
    """Return the source of a file that is taken apart. Its pages are those of all its stacks."""
    split = parts.split
    if not parts.forms:
        header = SourceHeader(split.layout.packing, suffix)
        return SourceFile(
            data=None,
            header=header,
            size=_UNKNOWN_SIZE,
            is_grey=False,
            is_measurement=True,
            split=split,
        )
    source = source_of_array(split, suffix, max_pixels)
    if len(parts.forms) == 1:
        return source
    pixels = sum(form.pixels for form in parts.forms)
    # A file that is kept is one part, however many pages it has, so only its pixels are limited.
    check_parts(count=1, pixels=pixels, max_pixels=streamed_limit(max_pixels))
    pages_after_first = sum(form.volume[0] for form in parts.forms) - 1
    return source._replace(header=source.header._replace(pages=pages_after_first, pixels=pixels))
