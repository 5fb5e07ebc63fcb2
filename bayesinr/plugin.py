"""A Pillow plugin: `Image.open` reads our files by their magic, and `save` writes them."""

import warnings
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile

from bayesinr.errors import BayesinrError, LossWarning
from bayesinr.format import container
from bayesinr.format.sections import blank_picture
from bayesinr.images.writing import as_pillow_holds, image_of, info_of
from bayesinr.priors.store import find_prior
from bayesinr.settings import MAX_PIXELS

FORMAT = "BAYESINR"
_OPTIONS = (
    "quality",
    "bytes",
    "bpp",
    "psnr",
    "lossless",
    "max_error",
    "tune",
    "focus",
    "keep_metadata",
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
        data = self.fp.read()
        beside = Path(self.filename).parent if isinstance(self.filename, str) else None
        try:
            prior = find_prior(data, beside if self.filename else None)
            picture = blank_picture(container.unpack(data, MAX_PIXELS))
        except BayesinrError as error:  # Pillow's callers expect an OSError.
            raise OSError(f"{self.filename or 'bayesinr file'!s}: {error}") from error
        height, width, channels = picture.pixels.shape
        mode = ("L" if channels == 1 else "RGB") + "A" * (picture.alpha is not None)
        self._size, self._mode = (width, height), "I;16" if picture.used and mode == "L" else mode
        self.info |= info_of(picture).items()
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, width, height), 0, (prior,))]

    def draft(self, mode: str | None, size: tuple[int, int] | None) -> Any:
        """Halve it while it stays at least `size`, so that decoding stops at a coarse level."""
        if not size or not self.tile or self.decoderconfig:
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
        from bayesinr.decoder import decode

        assert self.fd is not None
        try:
            is_draft = self.args[1:] not in ((), (1,))
            size = (self.state.xsize, self.state.ysize) if is_draft else None
            picture, losses = as_pillow_holds(decode(self.fd.read(), self.args[0], size=size))
        except BayesinrError as error:
            raise OSError(str(error)) from error
        for loss in losses:
            warnings.warn(loss, LossWarning, stacklevel=2)
        self.set_as_raw(image_of(picture).tobytes())
        return -1, 0


def _save(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    from bayesinr.api import compress

    options = {key: image.encoderinfo[key] for key in _OPTIONS if key in image.encoderinfo}
    file.write(compress(image, **options))


def register_pillow_plugin() -> None:
    """`Image.save(..., format="BAYESINR")` then takes the keywords of `compress`."""
    Image.register_open(FORMAT, _File, lambda start: start.startswith(container.MAGIC))
    Image.register_decoder(FORMAT, _Decoder)
    Image.register_save(FORMAT, _save)
