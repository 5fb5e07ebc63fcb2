"""Whether a result that exists is whole, and is of a given source."""

import hashlib
import io
import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior
from bayesinr.decoder import decode
from bayesinr.errors import BayesinrError, attempt
from bayesinr.format.container import Container, Section, unpack
from bayesinr.images.colour import in_srgb
from bayesinr.images.comparing import errors_of, have_one_shape, worst_block
from bayesinr.images.metadata import without_metadata
from bayesinr.images.picture import Picture
from bayesinr.images.resampling import resampled
from bayesinr.images.writing import as_pillow_holds
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior
from bayesinr.settings import step_of

MANIFEST = ".bayesinr-manifest"
_BLOCK = 16
_STEPS, _SPARE_LEVELS = 0.9, 1.0  # No block of a true file is further off than this.
_COARSE_LEVELS = 20.0  # Nor is a block's mean, in a file that names no step.
# A step map may make the finest levels this much coarser, so there the means are held closer.
_FINE_LEVELS, _MEAN_STEPS = 2.5, 0.25
_LOSSY_OUTPUT_DB = 30.0


def digest_of(data: bytes | Path, variant: str = "") -> str:
    """`variant` tells apart the results that one source may have."""
    start = hashlib.sha256(variant.encode())
    with io.BytesIO(data) if isinstance(data, bytes) else data.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest()[:32]


class Manifest:
    """A folder's record of what each result was made from: a line of two digests each.

    It spares decoding, and tells apart pictures that are nearly alike. It may be deleted.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.sources = folder, defaultdict[str, set[str]](set)
        with (
            suppress(OSError),
            (folder / MANIFEST).open(encoding="ascii", errors="replace") as file,
        ):
            for words in map(str.split, file):
                if [*map(len, words)] == [32, 32]:
                    self.sources[words[0]].add(words[1])

    def vouches(self, result: str, source: str) -> bool | None:
        """`None` for a result that it does not know."""
        return source in self.sources[result] if result in self.sources else None


def record(folder: Path, result: str, source: str) -> None:
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        with (folder / MANIFEST).open("a", encoding="ascii") as file:
            file.write(f"\n{result} {source}")  # A line that was cut spoils no other.


class Opened(NamedTuple):
    """A compressed file that is whole, and what it decodes to."""

    picture: Picture
    container: Container
    prior: Prior
    version: int

    @classmethod
    def of(
        cls,
        data: bytes,
        named: Prior | PriorFile | None,
        beside: Path,
        max_pixels: int,
        threads: int,
    ) -> "Opened":
        found = attempt(lambda: find_prior(data, beside, named))
        prior = as_prior(find_prior(data, beside) if isinstance(found, BayesinrError) else found)
        picture = decode(data, prior, max_pixels=max_pixels, threads=threads, texture=False)
        return cls(picture, unpack(data, max_pixels), prior, data[2] >> 5)

    def if_of(self, original: Picture, is_vouched: bool = False) -> Picture | None:
        """The original as `compress` took it, if the file is as near to it as its header says."""
        if self.version == 1 and not have_one_shape(original, self.picture):
            original, _ = as_pillow_holds(original)  # Release 1 kept no more.
        if not have_one_shape(original, self.picture):
            return None
        pages = zip(*((x, *x.pages) for x in (original, self.picture)), strict=False)
        if any(ours.profile and theirs.srgb for ours, theirs in pages):
            original = in_srgb(original)
        parts = zip(original.parts(), self.picture.parts(), self.container.parts(), strict=True)
        checked = (x for x in parts if x[2].copy or not is_vouched)
        return original if all(self._is_near(*x) for x in checked) else None

    def largest_error(self, original: Picture) -> float:
        """Of every sample, even under full transparency."""
        if not have_one_shape(original, self.picture):
            return math.inf
        parts = zip(original.parts(), self.picture.parts(), strict=True)
        return max(errors_of(replace(ours, alpha=None), theirs).largest for ours, theirs in parts)

    def _is_near(self, ours: Picture, theirs: Picture, own: Container) -> bool:
        if ours.alpha is None or theirs.alpha is None:
            if ours.alpha is not theirs.alpha:
                return False
        elif np.abs(ours.alpha.astype(np.int32) - theirs.alpha).max() > 1:
            return False
        if own.copy:
            return errors_of(ours, theirs).largest <= own.copy.bound
        facts, _ = CODECS[self.prior.kind].payload.describe(own, lambda: self.prior)
        errors, means = _limits(facts, theirs.span / ours.span)
        return (errors is None or worst_block(ours, theirs.pixels, _BLOCK) <= errors) and (
            means is None or _worst_mean(ours, theirs) <= means
        )


def _limits(facts: dict[str, Any], scale: float) -> tuple[float | None, float | None]:
    """How far a block of a true file may be off, and how far its mean. `None` is no limit."""
    if "coarsest_step_index" in facts:
        step = step_of(facts["coarsest_step_index"])
        errors = _STEPS * step * _FINE_LEVELS + _SPARE_LEVELS
        return errors * scale, (_MEAN_STEPS * step + 2 * _SPARE_LEVELS) * scale
    if "step_index" in facts:
        return (_STEPS * step_of(facts["step_index"]) + _SPARE_LEVELS) * scale, None
    return None, _COARSE_LEVELS


def _worst_mean(ours: Picture, theirs: Picture) -> float:
    height, width = (-(-side // _BLOCK) for side in ours.pixels.shape[:2])
    a, b = (resampled(x, width, height) for x in (ours.with_hidden_filled().pixels, theirs.pixels))
    return float(np.abs(a.astype(float) - b).max() * 255 / ours.span)


def lack_of(
    container: Container,
    max_error: int | None,
    needs_metadata: bool,
    original: Callable[[], Picture],
    opened: Callable[[], Opened],
) -> str | None:
    """How a file falls short of an error bound, or of its `original`'s metadata."""
    parts = container.parts()
    if max_error is not None and (
        not all(x.copy and x.copy.bound <= max_error for x in parts)
        # A copy that was made for its size alone has no colour where nothing shows.
        or (any(x.has_alpha for x in parts) and opened().largest_error(original()) > max_error)
    ):
        return f"its error is not within {max_error}" if max_error else "it is not lossless"
    if needs_metadata and not any(Section.METADATA in x.sections for x in parts):
        kinds = without_metadata(original())[1]
        if any(Section.RESOLUTION in x.sections for x in parts):
            kinds = [kind for kind in kinds if kind != "resolution"]
        return f"it lacks the metadata ({', '.join(kinds)})" if kinds else None
    return None


def is_same_output(found: Picture, made: Picture, is_lossy: bool) -> bool:
    """Whether an image file that exists shows what `decompress` would write, on any machine."""
    if not have_one_shape(found, made):
        return False
    errors = errors_of(made, found)
    return errors.psnr > _LOSSY_OUTPUT_DB if is_lossy else errors.largest <= 1
