"""A Pillow plugin: `Image.open` reads our files by their magic, and `save` writes them."""

from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageFile

from bayesinr.errors import BayesinrError
from bayesinr.format import container
from bayesinr.format.sections import blank_picture
from bayesinr.images.colour import tags_as_info
from bayesinr.images.writing import image_of
from bayesinr.priors.store import find_prior
from bayesinr.settings import MAX_PIXELS

FORMAT = "BAYESINR"
_OPTIONS = ("quality", "bytes", "bpp", "psnr", "effort", "prior", "device", "max_pixels")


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
        self._size, self._mode = (width, height), "I;16" if picture.used else mode
        self.info |= tags_as_info(picture).items()
        self.tile = [ImageFile._Tile(FORMAT, (0, 0, width, height), 0, (prior,))]


class _Decoder(ImageFile.PyDecoder):
    _pulls_fd = True

    def decode(self, buffer: Any) -> tuple[int, int]:
        from bayesinr.decoder import decode

        assert self.fd is not None
        try:
            picture = decode(self.fd.read(), self.args[0])
        except BayesinrError as error:
            raise OSError(str(error)) from error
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
