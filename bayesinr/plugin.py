"""A Pillow plugin: `Image.open` reads our files by their magic, and `save` writes them."""

import warnings
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile

from bayesinr.bitstream import container, envelope
from bayesinr.errors import BayesinrError, LossWarning
from bayesinr.image.metadata import shareable
from bayesinr.io.writing import as_pillow_holds, image_of, info_of
from bayesinr.pipeline.decode import draw, holds_all_metadata
from bayesinr.pipeline.opened import Drawing, Opened, open_file
from bayesinr.pipeline.sections import SectionReader

FORMAT = "BAYESINR"
_METADATA_KEYS = ("exif", "xmp", "text")
_OPTIONS = (
    "quality",
    "bytes",
    "bpp",
    "psnr",
    "kl_bits",
    "lossless",
    "max_error",
    "tune",
    "focus",
    "keep_metadata",
    "strip_metadata",
    "effort",
    "prior",
    "device",
    "max_pixels",
)


class _File(ImageFile.ImageFile):
    format = FORMAT
    format_description = "Bayesian implicit neural representation"

    def _open(self) -> None:
        """Checks the file and reads its header. The pixels wait for `load`."""
        assert self.fp is not None
        beside = (
            Path(self.filename).parent if self.filename and isinstance(self.filename, str) else None
        )
        try:
            opened = open_file(self.fp.read(), None, beside, how := Drawing())
            header = opened.container
            # A source's own tags, or those of a colour table, may change the mode and the size.
            if (
                header.source
                or {container.Section.TAGS, container.Section.SCALE} & header.sections.keys()
            ):
                picture, losses = as_pillow_holds(draw(opened))
                drawn = picture, losses
            else:
                picture, drawn = SectionReader(how.max_pixels).blank_picture(header), None
        except BayesinrError as error:  # Pillow's callers expect an OSError.
            raise OSError(f"{self.filename or 'bayesinr file'!s}: {error}") from error
        height, width, channels = picture.pixels.shape
        mode = ("L" if channels == 1 else "RGB") + "A" * (picture.alpha is not None)
        self._size, self._mode = (width, height), "I;16" if picture.used and mode == "L" else mode
        self.info |= info_of(picture).items()
        self._is_drawn = drawn is not None
        self._thumbnail_info = info_of(shareable(picture)) if holds_all_metadata(opened) else None
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, width, height), 0, (opened, drawn))]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> Any:
        """Halve it while it stays at least `size`, so that decoding stops at a coarse level.

        Pillow's `thumbnail` calls this too, so a lossless file's private metadata is dropped here.
        """
        if size and self._thumbnail_info is not None:
            for key in _METADATA_KEYS:
                self.info.pop(key, None)
            self.info.update(self._thumbnail_info.items())
            self._exif = None  # Pillow holds what `getexif` has parsed.
        if not size or not self.tile or self.decoderconfig or self._is_drawn:
            return None
        room = min(self.width // max(size[0], 1), self.height // max(size[1], 1))
        scale = 1 << max(room.bit_length() - 1, 0)
        self._size = -(-self.width // scale), -(-self.height // scale)
        self.tile, self.decoderconfig = (
            [self.tile[0]._replace(extents=(0, 0, *self.size))],
            (scale,),
        )
        return self.mode, (0, 0, *self.size)


class _Decoder(ImageFile.PyDecoder):
    _pulls_fd = True

    def decode(self, buffer: Any) -> tuple[int, int]:
        opened: Opened = self.args[0]
        is_draft = self.args[2:] not in ((), (1,))
        how = Drawing((self.state.xsize, self.state.ysize) if is_draft else None)
        try:
            picture, losses = self.args[1] or as_pillow_holds(draw(opened, how=how))
        except BayesinrError as error:
            raise OSError(str(error)) from error
        for loss in losses:
            warnings.warn(loss.text, LossWarning, stacklevel=2)
        self.set_as_raw(image_of(picture).tobytes())
        return -1, 0


def _save(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    from bayesinr.api import compress

    options = {key: image.encoderinfo[key] for key in _OPTIONS if key in image.encoderinfo}
    file.write(compress(image, **options))


def register_pillow_plugin() -> None:
    """`Image.save(..., format="BAYESINR")` then takes the keywords of `compress`."""
    Image.register_open(FORMAT, _File, lambda start: start.startswith(envelope.MAGIC))
    Image.register_decoder(FORMAT, _Decoder)
    Image.register_save(FORMAT, _save)
