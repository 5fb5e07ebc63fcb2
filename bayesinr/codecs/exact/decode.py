"""The `exact` decoder: from a tile's bytes to its samples, by the method that the first byte names.

A *tile* is an array of (rows, columns, channels) samples, which may have slices before those.
"""

from functools import cached_property, partial

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.codecs.exact.byte_planes import unpack_zstd
from bayesinr.codecs.exact.config import LAYERS
from bayesinr.codecs.exact.differences import unpack_deflate
from bayesinr.codecs.exact.methods import LEAST_LEARNED_SIDE, Method, read_groups, stacked_rows
from bayesinr.codecs.exact.two_colours import unpack_two_colours
from bayesinr.codecs.exact.webp import unpack_webp
from bayesinr.codecs.loading import as_prior, exact_prior_of
from bayesinr.errors import FormatError, damaged
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile


class ExactDecoder(SampleDecoder):
    """Decodes the tiles of a file that has this prior."""

    bytes_per_pixel = 12

    def __init__(self, prior: Prior | PriorFile | None = None) -> None:
        """Keep the file's prior. Unless it is an exact one, the shipped one takes its place."""
        self._prior = prior

    @cached_property
    def layers(self) -> list[np.ndarray]:
        """Return the network's weights. The prior is loaded only when a tile needs them."""
        prior = as_prior(exact_prior_of(self._prior))
        return [prior.tensors[name] for name in LAYERS]

    def decode(self, data: bytes, shape: tuple[int, ...], dtype: np.dtype, name: str) -> np.ndarray:
        """Return the tile that `data` holds. `name` says in an error what its samples are."""
        (method,) = Cursor(data).take(1)
        body = data[1:]
        like = np.broadcast_to(np.zeros((), dtype), shape)  # It takes no memory.
        like_rows = stacked_rows(like)
        if method < Method.WEBP:
            samples = unpack_deflate(body, method, like_rows, name)
        elif method == Method.WEBP:
            samples = unpack_webp(body, like_rows, name)
        elif method == Method.TWO_COLOURS:
            samples = unpack_two_colours(body, like_rows)
        elif method == Method.ZSTD:
            samples = unpack_zstd(body, like.size, dtype)
        elif method == Method.GROUPS:
            samples = self._decode_groups(data, shape, dtype, name)
        elif method in list(Method):
            samples = self._decode_predicted(Method(method), body, like, name)
        else:
            raise FormatError(f"its {name} is coded in a newer way, or damaged; upgrade bayesinr")
        return samples.reshape(shape)

    def _decode_groups(
        self, data: bytes, shape: tuple[int, ...], dtype: np.dtype, name: str
    ) -> np.ndarray:
        """Return a tile whose runs of channels were each coded as a tile."""
        groups = list(read_groups(data))
        if sum(channel_count for channel_count, _ in groups) != shape[-1]:
            raise damaged("its channels' groups are impossible")
        parts = [
            self.decode(group_data, (*shape[:-1], channel_count), dtype, name)
            for channel_count, group_data in groups
        ]
        return np.concatenate(parts, -1)

    def _decode_predicted(
        self, method: Method, body: bytes, like: np.ndarray, name: str
    ) -> np.ndarray:
        """Return the samples, with the type of `like`, of a tile that a predictor coded."""
        from bayesinr.codecs.exact.lanes.decode import decode_lanes
        from bayesinr.codecs.exact.linear_filter import read_linear, unpack_version_2
        from bayesinr.codecs.exact.prediction import unpack_predicted
        from bayesinr.codecs.exact.wavefront import read_learned

        if method == Method.VERSION_2:
            return unpack_version_2(body, stacked_rows(like), name)
        like_slices = like.reshape(-1, *like.shape[-3:])
        if method == Method.LANES:
            return unpack_predicted(body, like_slices, decode_lanes)
        if method == Method.LINEAR:
            return unpack_predicted(body, like_slices, read_linear)
        if min(like_slices.shape[1:3]) < LEAST_LEARNED_SIDE:
            raise damaged(f"its {name} does not fit the picture")
        return unpack_predicted(body, like_slices, partial(read_learned, self.layers))
