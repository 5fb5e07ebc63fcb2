"""The `exact` encoder: it codes a tile by several methods, and keeps the smallest result.

A *tile* is an array of (rows, columns, channels) samples, which may have slices before those. Most
tiles are smallest when each sample is *predicted* from its neighbours. Drawings, which repeat
themselves, and noise may be smaller in Deflate, Zstandard or lossless WebP. Those methods are tried
only where an *excerpt* of a few strips shows that they have a chance.

A bound permits errors, and does not ask for them. A tile with an exact structure may be smaller on
a fixed grid, which keeps equal samples equal, or with no loss at all. Each of those ways is then a
*trial*.
"""

import math
import zlib
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import groupby

import numpy as np

from bayesinr.bitstream.bound import LOSSLESS, Bound
from bayesinr.bitstream.deflate import RAW, deflate
from bayesinr.bitstream.envelope import USUAL_VERSION, VERSION
from bayesinr.bitstream.fields import framed, varint
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.codecs.exact.byte_planes import pack_zstd
from bayesinr.codecs.exact.decode import ExactDecoder
from bayesinr.codecs.exact.differences import differenced
from bayesinr.codecs.exact.methods import LEAST_LEARNED_SIDE, Method, stacked_rows, uses_method
from bayesinr.codecs.exact.structure import bound_may_spoil
from bayesinr.codecs.exact.two_colours import pack_two_colours
from bayesinr.codecs.exact.values import Codes
from bayesinr.codecs.exact.webp import pack_webp, suits_webp
from bayesinr.priors.prior import Prior

_THOROUGH_PIXELS = 2**19  # WebP's best effort takes seconds on this many.
_MOST_WEBP_PIXELS = 2**24  # It takes about 30 bytes of memory for each.
_EXCERPT_PIXELS = 2**13  # An excerpt has at least about this many pixels.
_EXCERPT_RATIO = 32  # It has at least one of every so many rows.
_EXCERPT_STRIPS = 4  # Its rows are in this many strips.
_SMALL_BYTES = 2**12  # Deflate is always tried on a tile up to this size.
_TINY_BYTES = 2**10  # So it is at the fast effort.
_DRAWING_RATIO = 2  # A drawing's excerpt suggests less than so many times its size in lanes.
_REPETITIVE_RATIO = 3  # Zstandard is so many times smaller than lanes on a very repetitive one.
_FLAT_SHARE = 0.7  # In a drawing, more than this share of the pixels repeat a neighbour.
_RECURRING_SHARE = 0.45  # A film that repeats each third frame is below it. Lanes predict that.
_HASH_FACTORS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(8, dtype=np.uint64)
_UNTILED_SHARE = 0.999  # Tiles are given up only for a file below this share of their size.


class ExactEncoder(SampleEncoder):
    """Codes tiles without loss, or within a bound."""

    bytes_per_pixel = 40

    def __init__(self, prior: Prior | None = None, *, is_fast: bool = False) -> None:
        """Keep the settings. With `is_fast`, fitted weights take the place of the network."""
        self.is_fast = is_fast
        self._decoder = ExactDecoder(prior)

    def decoder(self) -> ExactDecoder:
        """Return the decoder that has the same prior."""
        return self._decoder

    def encode(
        self, samples: np.ndarray, bound: Bound = LOSSLESS, *, period: int = 1, rival: float = 0
    ) -> bytes:
        """Return the tile's bytes by whichever method makes them fewest.

        Each run of `period` slices holds the channels of one moment or depth. WebP takes its
        slowest effort where that may bring a drawing below `rival` bytes.
        """
        groups = _channel_groups(samples.shape[-1], bound)
        if len(groups) > 1:
            return self._as_groups(samples, groups, bound, period)

        samples = np.ascontiguousarray(samples)
        rows = stacked_rows(samples)
        two_colours = pack_two_colours(rows)
        if two_colours is None:
            return self._of_many_colours(samples, LOSSLESS if bound.exact else bound, period, rival)
        best = bytes([Method.TWO_COLOURS]) + two_colours
        is_tiny = len(best) < 20 + 2 * rows[0, 0].nbytes  # It is little more than its colours.
        if is_tiny:
            return best
        return min([best, *self._unpredicted(rows, len(best), rival)], key=len)

    def might_fit(self, samples: np.ndarray, limit: int) -> bool:
        """Return whether `limit` bytes are worth a try. A photo is refused in milliseconds."""
        excerpt = _excerpt(samples)
        scale = samples.size / excerpt.size
        rough_bytes = _rough_bytes(excerpt)
        if (rough_bytes - 200) * scale > 10 * limit:
            return False
        is_webp = suits_webp(excerpt)
        excerpt_bytes = len(pack_webp(excerpt)) if is_webp else 0.7 * rough_bytes
        # A drawing repeats itself over greater distances than an excerpt shows.
        is_drawing = 4 * rough_bytes < excerpt.size
        allowance = 5 if is_drawing else 1.6
        return (excerpt_bytes - 100) * scale < allowance * limit

    def encode_opaque(self, samples: np.ndarray) -> bytes:
        """Return the tile in quick Zstandard, since most such bytes are compressed already."""
        return bytes([Method.ZSTD]) + pack_zstd(samples, 3)

    def encode_untiled(self, samples: np.ndarray, tiled_bytes: int) -> bytes | None:
        """Return several tiles as one if that is smaller, as it may be for a drawing or floats."""
        rows = stacked_rows(samples)
        is_drawing = suits_webp(rows) and _is_flat(_excerpt(rows))
        if not is_drawing and rows.dtype.kind != "f":
            return None
        if self.is_fast:
            candidates = _quickly_unpredicted(rows, tiled_bytes, math.inf)
        else:
            candidates = self._unpredicted(rows, tiled_bytes, math.inf)
        best = min(candidates, key=len, default=None)
        if best and len(best) < _UNTILED_SHARE * tiled_bytes:
            return best
        return None

    def needs_prior(self, data: bytes) -> bool:
        """Return whether the network coded the tile, or any group of its channels."""
        return uses_method(data, Method.LEARNED)

    def format_version(self, data: bytes) -> int:
        """Return the newest version if the tile is in lanes, or any group of its channels is."""
        return VERSION if uses_method(data, Method.LANES) else USUAL_VERSION

    def as_predicted(self, samples: np.ndarray, bound: Bound, period: int) -> bytes:
        """Return the tile coded by the network, or in lanes if it is fast or thin."""
        return self._pack_codes(_codes_of(samples, bound), period)

    def _pack_codes(self, codes: Codes, period: int) -> bytes:
        """Return what `as_predicted` does, for a tile's codes, which may be changed."""
        from bayesinr.codecs.exact.lanes.encode import encode_lanes
        from bayesinr.codecs.exact.prediction import pack_predicted
        from bayesinr.codecs.exact.wavefront import write_learned

        if self.is_fast or min(codes.array.shape[1:3]) < LEAST_LEARNED_SIDE:
            return bytes([Method.LANES]) + pack_predicted(codes, period, encode_lanes)
        write = partial(write_learned, self._decoder.layers)
        return bytes([Method.LEARNED]) + pack_predicted(codes, period, write)

    def _of_many_colours(
        self, samples: np.ndarray, bound: Bound, period: int, rival: float
    ) -> bytes:
        """Return what `encode` does, for over two colours, and channels that share a bound."""
        rows = stacked_rows(samples)
        trials = _trials(samples, bound, period)
        predicted = [self._pack_codes(codes, period) for codes in trials]
        # Any lossless trial is the last. Judging the other methods against it tries each of them
        # that would be tried without a bound.
        unpredicted = _quickly_unpredicted if self.is_fast else self._unpredicted
        return min([*predicted, *unpredicted(rows, len(predicted[-1]), rival)], key=len)

    def _as_groups(
        self, samples: np.ndarray, groups: list[slice], bound: Bound, period: int
    ) -> bytes:
        """Return the tile with each of these runs of channels coded as a tile."""
        fields = [bytes([Method.GROUPS])]
        for channels in groups:
            data = self.encode(samples[..., channels], bound.of_channels(channels), period=period)
            fields.append(varint(channels.stop - channels.start) + framed(data))
        return b"".join(fields)

    def _unpredicted(self, rows: np.ndarray, best_bytes: int, rival: float) -> Iterator[bytes]:
        """Yield the tile in Deflate, Zstandard and WebP, where each may come below `best_bytes`."""
        excerpt = _excerpt(rows)
        scale = rows.size / excerpt.size
        is_redundant = 3 * best_bytes < rows.nbytes

        is_small = rows.nbytes <= _SMALL_BYTES
        if is_small or (is_redundant and _rough_bytes(excerpt) * scale < 1.5 * best_bytes):
            yield as_deflate(rows)

        zstd_bytes = math.inf
        if find_spec("imagecodecs"):
            quick_zstd = bytes([Method.ZSTD]) + pack_zstd(rows, 3)
            yield quick_zstd
            zstd_bytes = len(quick_zstd)
            if zstd_bytes < (1.5 if is_redundant else 1.08) * best_bytes:
                yield bytes([Method.ZSTD]) + pack_zstd(rows, 9 if self.is_fast else 19)

        pixel_count = rows[..., 0].size
        if not suits_webp(rows) or pixel_count > _MOST_WEBP_PIXELS:
            return
        is_repetitive = zstd_bytes < 1.3 * best_bytes
        if not is_repetitive and not (is_redundant and _webp_may_win(excerpt, scale, best_bytes)):
            return
        yield from _in_webp(rows, min(best_bytes, zstd_bytes), rival)


def _trials(samples: np.ndarray, bound: Bound, period: int) -> list[Codes]:
    """Return a tile's codes within the bound, and then any stricter ones that may be smaller."""
    usual = _codes_of(samples, bound)
    if bound.is_lossless:
        return [usual]
    may_spoil = bound_may_spoil(samples.reshape(usual.array.shape), bound.error, period)
    if not may_spoil and not _has_recurring_rows(stacked_rows(samples)):
        return [usual]
    trials = [usual]
    if usual.error:  # Otherwise the samples are rounded already, and the predictor moves none.
        trials.append(_codes_of(samples, bound._replace(uses_fixed_grid=True)))
    lossless = _codes_of(samples, LOSSLESS)
    if not _are_alike(lossless, trials[-1]):
        trials.append(lossless)
    return trials


def _codes_of(samples: np.ndarray, bound: Bound) -> Codes:
    """Return a tile's codes within a bound, as (slices, rows, columns, channels)."""
    from bayesinr.codecs.exact.saturation import codes_keeping_saturation

    return codes_keeping_saturation(samples.reshape(-1, *samples.shape[-3:]), bound)


def _are_alike(first: Codes, second: Codes) -> bool:
    """Return whether two sets of codes would give the same bytes."""
    has_same_fields = first.mapping == second.mapping and first.error == second.error
    return has_same_fields and np.array_equal(first.array, second.array)


def _in_webp(rows: np.ndarray, best_bytes: float, rival: float) -> Iterator[bytes]:
    """Yield the tile in WebP, and then at WebP's slowest effort if that may win.

    It may if the first is close to `best_bytes`, and could come below `rival` bytes.
    """
    quick_webp = bytes([Method.WEBP]) + pack_webp(rows)
    yield quick_webp
    least_bytes = min(len(quick_webp), best_bytes)
    is_close = len(quick_webp) < 1.3 * least_bytes and 0.8 * least_bytes < rival
    if is_close and 4 * least_bytes < rows.size and rows[..., 0].size <= _THOROUGH_PIXELS:
        yield bytes([Method.WEBP]) + pack_webp(rows, method=6, quality=100)


def _quickly_unpredicted(rows: np.ndarray, best_bytes: int, rival: float) -> Iterator[bytes]:
    """Yield the tile by those other methods that are likely to come below `best_bytes`.

    Each takes longer than lanes do, so a measurement or a photo must not get past its excerpt.
    """
    if rows.nbytes <= _TINY_BYTES:
        yield as_deflate(rows)
    if not find_spec("imagecodecs"):
        return
    excerpt = _excerpt(rows)
    excerpt_ratio = len(pack_zstd(excerpt, 1)) * rows.size / excerpt.size / best_bytes
    # A drawing repeats itself over greater distances than an excerpt shows.
    is_drawing = excerpt_ratio < _DRAWING_RATIO and _is_flat(excerpt)
    if excerpt_ratio > 1.05 and not is_drawing and not _has_recurring_rows(rows):
        return
    quick_zstd = bytes([Method.ZSTD]) + pack_zstd(rows, 3)
    yield quick_zstd
    if len(quick_zstd) < (1.3 if is_drawing else 1) * best_bytes:
        yield bytes([Method.ZSTD]) + pack_zstd(rows, 9)
    fits_webp = suits_webp(rows) and rows[..., 0].size <= _MOST_WEBP_PIXELS
    if fits_webp and len(quick_zstd) < (1.5 if is_drawing else 0.9) * best_bytes:
        # The slowest effort takes seconds, so here it is only for a very repetitive drawing.
        is_repetitive = _REPETITIVE_RATIO * len(quick_zstd) < best_bytes
        yield from _in_webp(rows, len(quick_zstd), rival if is_repetitive else 0)


def as_deflate(rows: np.ndarray) -> bytes:
    """Return the tile in Deflate, differenced in whichever of four ways suits its excerpt."""
    excerpt = _excerpt(rows)
    # The number of the way is also the byte that names the method.
    best_axes = min(range(4), key=lambda axes: len(deflate(differenced(excerpt, axes))))
    return bytes([best_axes]) + deflate(differenced(rows, best_axes))


def _channel_groups(channel_count: int, bound: Bound) -> list[slice]:
    """Return the runs of neighbouring channels that are all exact, or all within the bound."""

    def is_exempt(channel: int) -> bool:
        """Return whether the channel must be exact although the others have a bound."""
        return not bound.is_lossless and channel in bound.exact

    runs = [list(run) for _, run in groupby(range(channel_count), is_exempt)]
    return [slice(run[0], run[-1] + 1) for run in runs]


def _excerpt(rows: np.ndarray) -> np.ndarray:
    """Return a few strips of rows that are spread over the tile, or the left of a low tile."""
    height, width = rows.shape[:2]
    row_count = max(_EXCERPT_PIXELS // width, height // _EXCERPT_RATIO, 4 * _EXCERPT_STRIPS)
    strip_height = row_count // _EXCERPT_STRIPS
    if strip_height * _EXCERPT_STRIPS >= height:
        return rows[:, : max(width // 8, _EXCERPT_PIXELS // height, 1)]
    starts = (np.arange(_EXCERPT_STRIPS) + 0.5) * (height - strip_height) / _EXCERPT_STRIPS
    return np.concatenate([rows[start : start + strip_height] for start in starts.astype(int)])


def _rough_bytes(excerpt: np.ndarray) -> int:
    """Return the size of the excerpt in the quickest Deflate, as it is or differenced."""
    return min(len(zlib.compress(differenced(excerpt, axes), 1, RAW)) for axes in (0, 2))


def _is_flat(excerpt: np.ndarray) -> bool:
    """Return whether most pixels repeat the one to their left or above, as a drawing's do."""
    pixels = excerpt[1:, 1:]
    repeats_left = (pixels == excerpt[1:, :-1]).all(2)
    repeats_above = (pixels == excerpt[:-1, 1:]).all(2)
    repeats = repeats_left | repeats_above
    return not repeats.size or repeats.mean() > _FLAT_SHARE


def _has_recurring_rows(rows: np.ndarray) -> bool:
    """Return whether the middle of most rows has occurred before, and not in the row just above."""
    row_bytes = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    start = (row_bytes.shape[1] - 8 * len(_HASH_FACTORS)) // 2
    if start < 0:
        return False
    middles = row_bytes[:, start : start + 8 * len(_HASH_FACTORS)].copy().view("<u8")
    hashes = middles @ _HASH_FACTORS
    new_hashes = np.sort(hashes[1:][hashes[1:] != hashes[:-1]])
    return bool(np.count_nonzero(new_hashes[1:] == new_hashes[:-1]) > _RECURRING_SHARE * len(rows))


def _webp_may_win(excerpt: np.ndarray, scale: float, best_bytes: int) -> bool:
    """Return whether a tile that is `scale` times its excerpt may be below `best_bytes` in WebP."""
    return _is_flat(excerpt) or (len(pack_webp(excerpt)) - 100) * scale < best_bytes
