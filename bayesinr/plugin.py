"""A Pillow plugin: `Image.open` reads compressed files by their magic, and `save` writes them.

Pillow opens a file in two steps. `_File` reads the header, which gives the size, the mode and the
metadata. `_Decoder` decodes the pixels later, when they are first used.
"""

import warnings
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image, ImageFile

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.envelope import MAGIC
from bayesinr.decode.file import CompressedFile, open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
from bayesinr.decode.sections import SectionReader
from bayesinr.errors import BayesinrError, LossWarning
from bayesinr.image.metadata import shareable
from bayesinr.image.picture import Picture
from bayesinr.io.writing import as_pillow_holds, image_of, info_of
from bayesinr.losses import Loss

FORMAT = "BAYESINR"
_METADATA_KEYS = ("exif", "xmp", "text")
# The keywords of `compress` that `save` passes on.
_SAVE_OPTIONS = (
    "quality",
    "bytes",
    "bpp",
    "psnr",
    "kl_bits",
    "lossless",
    "max_error",
    "max_noise",
    "noise",
    "size",
    "tune",
    "focus",
    "keep_metadata",
    "strip_metadata",
    "effort",
    "prior",
    "device",
    "max_pixels",
)


class _Decoded(NamedTuple):
    """A picture that is reduced to what a Pillow image can hold, and what it lost by that."""

    picture: Picture
    losses: list[Loss]


class _File(ImageFile.ImageFile):
    """A compressed file that Pillow has opened."""

    format = FORMAT
    format_description = "Bayesian implicit neural representation"

    def _open(self) -> None:
        """Check the file, and set the size, the mode and the metadata from its header."""
        assert self.fp is not None
        has_path = self.filename and isinstance(self.filename, str)
        beside = Path(str(self.filename)).parent if has_path else None
        options = DecodeOptions()
        decoded = None
        try:
            file = open_file(self.fp.read(), None, beside, options)
            if _header_tells_mode(file.container):
                picture = SectionReader(options.max_pixels).blank_picture(file.container)
            else:
                decoded = _decode(file, options)
                picture = decoded.picture
        except BayesinrError as error:  # Pillow's callers expect an OSError.
            raise OSError(f"{self.filename or 'bayesinr file'!s}: {error}") from error
        height, width = picture.pixels.shape[:2]
        self._size = width, height
        self._mode = _mode_of(picture)
        self.info |= info_of(picture).items()
        self._is_decoded = decoded is not None
        self._thumbnail_info = info_of(shareable(picture)) if file.holds_all_metadata else None
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, width, height), 0, (file, decoded))]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> Any:
        """Halve the image while it stays at least `size`, so that decoding stops at a coarse level.

        Pillow's `thumbnail` calls this too, so a lossless file's private metadata is dropped here.
        """
        if size and self._thumbnail_info is not None:
            for key in _METADATA_KEYS:
                self.info.pop(key, None)
            self.info.update(self._thumbnail_info.items())
            self._exif = None  # Pillow holds what `getexif` has parsed.
        is_size_settled = not self.tile or self.decoderconfig or self._is_decoded
        if not size or is_size_settled:
            return None
        most = min(self.width // max(size[0], 1), self.height // max(size[1], 1))
        reduction = 1 << max(most.bit_length() - 1, 0)
        self._size = -(-self.width // reduction), -(-self.height // reduction)
        self.tile = [self.tile[0]._replace(extents=(0, 0, *self.size))]
        self.decoderconfig = (reduction,)
        return self.mode, (0, 0, *self.size)


class _Decoder(ImageFile.PyDecoder):
    """Fills in the pixels of a `_File`. Its `args` are the tile's, and any reduction by `draft`."""

    _pulls_fd = True

    def decode(self, buffer: Any) -> tuple[int, int]:
        """Decode the whole picture, and return Pillow's code for being done with no error."""
        file, decoded, *reduction = self.args
        is_reduced = reduction not in ([], [1])
        size = (self.state.xsize, self.state.ysize) if is_reduced else None
        try:
            picture, losses = decoded or _decode(file, DecodeOptions(size=size))
        except BayesinrError as error:
            raise OSError(str(error)) from error
        for loss in losses:
            warnings.warn(loss.text, LossWarning, stacklevel=2)
        self.set_as_raw(image_of(picture).tobytes())
        return -1, 0


def register_pillow_plugin() -> None:
    """Let Pillow open compressed files, and save them with `format="BAYESINR"`.

    `save` then takes the keywords of `compress`.
    """
    Image.register_open(FORMAT, _File, lambda start: start.startswith(MAGIC))
    Image.register_decoder(FORMAT, _Decoder)
    Image.register_save(FORMAT, _save)


def _save(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    """Write an image's compressed file, with the options that `Image.save` was given."""
    from bayesinr.api import compress

    options = {key: image.encoderinfo[key] for key in _SAVE_OPTIONS if key in image.encoderinfo}
    file.write(compress(image, **options))


def _decode(file: CompressedFile, options: DecodeOptions) -> _Decoded:
    """Return a file's picture, as far as a Pillow image can hold it."""
    return _Decoded(*as_pillow_holds(decode_picture(file, options=options)))


def _header_tells_mode(header: Container) -> bool:
    """Return whether a file's mode and size are known without decoding it.

    A source file's own tags may change both, and a colour table or a scale of values the mode.
    """
    return not header.source and not {Section.TAGS, Section.SCALE} & header.sections.keys()


def _mode_of(picture: Picture) -> str:
    """Return Pillow's mode for a picture. It holds 16 bits only for grey without alpha."""
    mode = "L" if picture.pixels.shape[2] == 1 else "RGB"
    if picture.alpha is not None:
        return mode + "A"
    return "I;16" if picture.used and mode == "L" else mode
