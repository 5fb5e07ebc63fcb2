"""A file that is kept byte for byte: as it is, deflated, or as libjxl recompresses a JPEG."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.io.formats.boxes import inside
from bayesinr.io.formats.jpeg import segments as jpeg
from bayesinr.io.layout import Shape, Volume, deflated, inflated
from bayesinr.io.limits import Limits, Memory
from bayesinr.runtime.blobs import Blob

_JPEG_XL_BYTES = 24  # Of memory, for each pixel.
_CODESTREAM = b"\xff\x0a"
_ASPECTS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


@dataclass(frozen=True)
class Whole:
    packing: Packing
    content: bytes
    max_pixels: int

    @classmethod
    def of(cls, file: bytes, max_pixels: int) -> "Whole":
        """In the smallest of its forms that gives the file back."""
        forms = [cls(Packing.STORED, file, max_pixels)]
        if file.startswith(jpeg.MAGIC):
            import imagecodecs

            # libjxl takes no 12-bit or arithmetic JPEG, nor one with much after its end.
            with suppress(Exception):
                made = cls(Packing.JPEG_XL, bytes(imagecodecs.jpegxl_encode_jpeg(file)), max_pixels)
                forms += [made] * made.describes(file)
        forms.append(cls(Packing.DEFLATED, deflated(file), max_pixels))
        return min(forms, key=lambda form: len(form.content))

    @property
    def shapes(self) -> list[Shape]:
        return []

    def pack(self) -> bytes:
        return self.content

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> bytes:
        if self.packing == Packing.STORED:
            return self.content
        if self.packing == Packing.DEFLATED:
            return inflated(self.content, self.max_pixels)
        import imagecodecs

        Limits(self.max_pixels, Memory(_JPEG_XL_BYTES)).check(*_jpeg_xl_size(self.content))
        try:
            return bytes(imagecodecs.jpegxl_decode_jpeg(self.content, numthreads=1))
        except (RuntimeError, ValueError) as error:
            raise damaged("its JPEG cannot be put together") from error

    def describes(self, file: Blob) -> bool:
        own = self.join([], compact=False)
        return len(own) == len(file) and own == bytes(file)

    def read(self, file: Blob) -> list[Volume]:
        return []


def _jpeg_xl_size(data: bytes) -> tuple[int, int]:
    """(width, height), from the codestream's SizeHeader, so that libjxl is given no bomb."""
    stream = inside(data, b"jxlc") or inside(data, b"jxlp")[4:]
    if not stream.startswith(_CODESTREAM):
        raise damaged("its JPEG cannot be put together")
    bits = int.from_bytes(stream[2:12], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, field = divmod(bits, 1 << count)
        return field

    def side() -> int:
        return 8 * (1 + take(5)) if is_small else 1 + take((9, 13, 18, 30)[take(2)])

    is_small = take(1)
    height, aspect = side(), take(3)
    return (
        height * _ASPECTS[aspect - 1][0] // _ASPECTS[aspect - 1][1] if aspect else side()
    ), height
