"""Samples as they are, or within a bound, by whichever of four methods is smallest.

The first byte names the method. Nothing here depends on a prior, or on the machine.
"""

import io
import struct
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image

from bayesinr.errors import damaged
from bayesinr.format.deflate import RAW, deflate, inflate
from bayesinr.format.fields import Cursor, varint

# Below these, the byte says how Deflate's input was differenced: 1 for rows, plus 2 for columns.
_WEBP, _PREDICTED, _TWO_COLOURS = 4, 5, 6
_WEBP_SIDE, _WEBP_PIXELS, _WEBP_HEADER = 16383, 2**26, 25
_THOROUGH_PIXELS = 2**19  # WebP's best effort takes seconds on this many.
_SAMPLE_PIXELS, _SAMPLE_SHARE, _STRIPS = 2**13, 32, 4
_SMALL_PIXELS = 2**16

Method = Callable[[np.ndarray], bytes | None]


def _little(samples: np.ndarray) -> bytes:
    return samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes()


def _differenced(samples: np.ndarray, kind: int) -> bytes:
    for axis in (0, 1):
        if kind >> axis & 1:
            samples = np.diff(samples, axis=axis, prepend=samples.dtype.type(0))
    return _little(samples)


def _as_deflate(samples: np.ndarray) -> bytes:
    sample = _sample(samples)
    kind = min(range(4), key=lambda x: len(deflate(_differenced(sample, x))))
    return bytes([kind]) + deflate(_differenced(samples, kind))


def _as_webp(samples: np.ndarray, **options: int) -> bytes | None:
    height, width, channels = samples.shape
    if (
        samples.dtype != np.uint8
        or max(height, width) > _WEBP_SIDE
        or height * width > _WEBP_PIXELS
    ):
        return None
    image = Image.fromarray(samples[..., 0] if channels == 1 else samples)
    image.convert("RGB" if channels % 2 else "RGBA").save(
        file := io.BytesIO(), "WEBP", lossless=True, exact=True, **options
    )
    data = file.getvalue()
    return bytes([_WEBP]) + data[_WEBP_HEADER : 20 + int.from_bytes(data[16:20], "little")]


def _from_webp(data: bytes, shape: tuple[int, int, int], name: str) -> np.ndarray:
    height, width, channels = shape
    if max(height, width) > _WEBP_SIDE or height * width > _WEBP_PIXELS:
        raise damaged(f"its {name} does not fit the picture")
    body = struct.pack("<BI", 0x2F, width - 1 | height - 1 << 14 | 1 << 28) + data
    padded = body + bytes(len(body) % 2)
    file = struct.pack("<4sI8sI", b"RIFF", 12 + len(padded), b"WEBPVP8L", len(body)) + padded
    try:
        rgba = np.asarray(Image.open(io.BytesIO(file), formats=["WEBP"]).convert("RGBA"))
    except (OSError, EOFError) as error:
        raise damaged(f"its {name} cannot be unpacked") from error
    return rgba[..., ([1], [1, 3], [0, 1, 2], [0, 1, 2, 3])[channels - 1]]


def _green_first(channels: int) -> list[int]:
    """Its own inverse."""
    return [1, 0, 2, 3][:channels] if channels > 2 else [0, 1][:channels]


def _as_predicted(samples: np.ndarray, bound: int = 0) -> bytes:
    """Where only some values occur, as in 12 bits that were widened, their ranks are coded."""
    from bayesinr.codecs.exact.predictor import code_samples
    from bayesinr.entropy.range_coder import RangeCoder

    own, top, listed = (
        samples.take(_green_first(samples.shape[2]), 2),
        np.iinfo(samples.dtype).max,
        b"",
    )
    present = np.zeros(top + 1, bool)
    present[own] = True
    values = np.flatnonzero(present)
    if (
        not bound
        and len(values) > 2
        and np.median(np.diff(values)) > 1
        and own.size > 8 * len(values)
    ):
        own, top = (present.cumsum() - 1).astype(own.dtype)[own], len(values) - 1
        listed = deflate(np.packbits(present).tobytes())
    code_samples(coder := RangeCoder(), own, int(top), bound)
    return bytes([_PREDICTED]) + varint(bound) + varint(len(listed)) + listed + coder.written()


def _from_predicted(data: bytes, samples: np.ndarray, name: str) -> np.ndarray:
    from bayesinr.codecs.exact.predictor import code_samples
    from bayesinr.entropy.range_coder import RangeCoder

    cursor, values = Cursor(data), np.arange(np.iinfo(samples.dtype).max + 1, dtype=samples.dtype)
    bound, listed = cursor.varint(), cursor.take(cursor.varint())
    if listed:
        present = np.frombuffer(inflate(listed, len(values) // 8, name), np.uint8)
        values = values[np.flatnonzero(np.unpackbits(present))]
    if bound >= 2**16 or not len(values):
        raise damaged(f"its {name} is impossible")
    code_samples(coder := RangeCoder(cursor.rest()), samples, len(values) - 1, bound)
    coder.expect_end()
    return (values[samples] if listed else samples).take(_green_first(samples.shape[2]), 2)


def _as_two_colours(samples: np.ndarray) -> bytes | None:
    differs = (samples != samples[0, 0]).any(2)
    other = samples.reshape(-1, samples.shape[2])[differs.argmax()]
    if ((samples != other).any(2) & differs).any():
        return None
    from bayesinr.codecs.exact.predictor import code_bits
    from bayesinr.entropy.range_coder import RangeCoder

    head = bytes([_TWO_COLOURS]) + _little(np.array([samples[0, 0], other]))
    if not differs.any():
        return head
    code_bits(coder := RangeCoder(), differs)
    return head + coder.written()


def _from_two_colours(data: bytes, like: np.ndarray) -> np.ndarray:
    from bayesinr.codecs.exact.predictor import code_bits
    from bayesinr.entropy.range_coder import RangeCoder

    cursor, bits = Cursor(data), np.zeros(like.shape[:2], np.uint8)
    colours = np.frombuffer(cursor.take(2 * like[0, 0].nbytes), like.dtype.newbyteorder("<"))
    if rest := cursor.rest():
        bits = code_bits(coder := RangeCoder(rest), bits)
        coder.expect_end()
    return colours.astype(like.dtype).reshape(2, -1)[bits]


def _sample(samples: np.ndarray) -> np.ndarray:
    """A few strips along the longer side, spread over the picture."""
    height, width = samples.shape[:2]
    rows = max(_SAMPLE_PIXELS // width, height // _SAMPLE_SHARE, 4 * _STRIPS) // _STRIPS
    if rows * _STRIPS >= height:
        return samples[:, : max(width // 8, _SAMPLE_PIXELS // height, 1)]
    starts = (np.arange(_STRIPS) + 0.5) * (height - rows) / _STRIPS
    return np.concatenate([samples[start : start + rows] for start in starts.astype(int)])


def might_fit(samples: np.ndarray, limit: int) -> bool:
    """Whether `pack` is worth a try. For a photo, this says no in a few milliseconds."""
    sample = _sample(samples)
    scale = samples.size / sample.size
    rough = min(len(zlib.compress(_differenced(sample, kind), 1, RAW)) for kind in (0, 2))
    if (rough - 200) * scale > 10 * limit:
        return False
    nearer = _as_webp(sample) or _as_predicted(sample)
    is_drawn = 4 * rough < sample.size  # A drawing repeats itself further than a sample shows.
    return (len(nearer) - 100) * scale < (5 if is_drawn else 1.6) * limit


def pack(samples: np.ndarray, bound: int = 0, *, rival: float = 0) -> bytes:
    """`samples` is (height, width, 1 to 4). The methods that do well on a sample get it all.

    WebP takes its slowest effort where that may bring a drawing below `rival` bytes.
    """
    area, methods = samples.shape[0] * samples.shape[1], list[Method]([_as_deflate, _as_webp])
    made = [_as_two_colours(samples)]
    if made[0] and len(made[0]) < 20:
        return made[0]
    if not made[0]:
        methods.append(lambda x: _as_predicted(x, bound))
    if area > _SMALL_PIXELS:
        sizes = {method: len(x) for method in methods if (x := method(_sample(samples)))}
        methods = [x for x in sizes if sizes[x] < 1.15 * min(sizes.values()) + 200]
        methods += [_as_webp] * (
            _as_webp not in methods
            and 4 * min(sizes.values()) < _sample(samples).size
            and not bound
        )
    made += [method(samples) for method in methods]
    best = min(filter(None, made), key=len)
    is_near = any(x and x[0] == _WEBP and len(x) < 1.3 * len(best) for x in made)
    if (
        0.8 * len(best) < rival
        and is_near
        and area <= _THOROUGH_PIXELS
        and 4 * len(best) < samples.size
    ):
        return min(best, _as_webp(samples, method=6, quality=100) or best, key=len)
    return best


def unpack(data: bytes, shape: tuple[int, int, int], dtype: np.dtype, name: str) -> np.ndarray:
    (kind,), samples = Cursor(data).take(1), np.zeros(shape, dtype)
    if kind == _WEBP and dtype == np.uint8:
        return _from_webp(data[1:], shape, name)
    if kind == _PREDICTED:
        return _from_predicted(data[1:], samples, name)
    if kind == _TWO_COLOURS:
        return _from_two_colours(data[1:], samples)
    if kind >= _WEBP or len(content := inflate(data[1:], samples.nbytes, name)) != samples.nbytes:
        raise damaged(f"its {name} does not fit the picture")
    samples = np.frombuffer(content, dtype.newbyteorder("<")).reshape(shape).astype(dtype)
    for axis in (0, 1):
        if kind >> axis & 1:
            samples = samples.cumsum(axis, dtype=dtype)
    return samples
