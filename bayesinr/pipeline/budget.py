"""Sharing a byte budget among metadata, a colour profile, and a picture's bands and pages."""

from dataclasses import replace

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.image.metadata import selected
from bayesinr.image.picture import Picture
from bayesinr.pipeline.assembling import assembled
from bayesinr.pipeline.sections import header_of
from bayesinr.settings import Keep

_EVEN_BYTES = 256  # Each band and page gets this much of a budget, before the rest goes by detail.
_METADATA_SHARE = 0.1


def with_affordable_metadata(picture: Picture, keep: Keep, budget: int | None) -> Picture:
    """The default set gives way where it would take a tenth of the budget."""
    kept = selected(picture, keep)
    if budget is None or keep != Keep.DEFAULT:
        return kept
    bare = selected(picture, Keep.NONE)
    full, least = (len(assembled(x, [*map(header_of, x.parts())])) for x in (kept, bare))
    return kept if full - least < _METADATA_SHARE * budget else bare


def affords_profiles(picture: Picture, containers: list[Container], budget: int) -> bool:
    """A profile may not leave the picture fewer bytes than it takes itself."""
    profiles = sum(map(len, {x.sections.get(Section.PROFILE, b"") for x in containers}))
    return not profiles or budget - len(assembled(picture, containers)) >= profiles


def _detail(part: Picture) -> float:
    """Roughly in proportion to its bytes at any quality."""
    levels = replace(part, pixels=part.pixels[:: max(len(part.pixels) // 64, 1)]).levels()
    steps = np.abs(np.diff(levels, axis=1, append=levels[:, -1:]))
    return part.pixels.size * (0.01 + float(np.log2(1 + steps / 4).mean()))


def kl_budgets(parts: list[Picture], bits: float) -> list[int]:
    details = np.array([*map(_detail, parts)])
    return [*map(int, np.diff(np.rint(bits * details.cumsum() / details.sum()), prepend=0))]


def payload_budgets(picture: Picture, containers: list[Container], budget: int) -> list[int]:
    """Each part's bytes. No codec has a use for more than a few times its samples'."""
    parts, overhead = [*picture.parts()], len(assembled(picture, containers))
    room = min(budget - overhead, sum(3 * x.pixels.nbytes + 2**17 for x in parts))
    even, details = min(room // len(parts), _EVEN_BYTES), np.array([*map(_detail, parts)])
    shares = even + ((room - even * len(parts)) * (details / details.sum())).astype(int)
    if even > 0:  # A payload's length takes more bytes as it grows.
        full = [replace(x, payload=bytes(n)) for x, n in zip(containers, shares, strict=True)]
        for _ in range(len(assembled(picture, full)) - budget):
            shares[shares.argmax()] -= 1
    return [*map(int, shares)]
