"""Sharing a file's budget among its metadata, its colour profile, and its bands and pages.

A *part* is one band of one page. Its *header* is its container with all but its *payload*, which
is what the lossy codec writes.
"""

from dataclasses import replace

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.encode.container import assemble, file_size
from bayesinr.encode.sections import header_of
from bayesinr.image.metadata import with_kept_metadata
from bayesinr.image.picture import Picture
from bayesinr.settings import Keep

_EVEN_BYTES = 256  # Each part gets this much of a budget, before the rest goes by detail.
_METADATA_SHARE = 0.1
_DETAIL_ROWS = 64  # A part's detail is judged by about this many of its rows.


def affords_metadata(picture: Picture, budget: int) -> bool:
    """Return whether the metadata that is kept by default takes under a tenth of the budget."""

    def header_bytes(keep: Keep) -> int:
        """Return the size of the picture's file with this metadata and no payloads."""
        kept = with_kept_metadata(picture, keep)
        return file_size(assemble(kept, [header_of(part) for part in kept.parts()]))

    return header_bytes(Keep.DEFAULT) - header_bytes(Keep.NONE) < _METADATA_SHARE * budget


def affords_profiles(picture: Picture, headers: list[Container], budget: int) -> bool:
    """Return whether the colour profiles leave the payloads at least as many bytes as they take."""
    profiles = {header.sections.get(Section.PROFILE, b"") for header in headers}
    profile_bytes = sum(map(len, profiles))
    return not profile_bytes or budget - file_size(assemble(picture, headers)) >= profile_bytes


def payload_budgets(picture: Picture, headers: list[Container], budget: int) -> list[int]:
    """Return the bytes that each part's payload may take, so that the file fits the budget."""
    parts = list(picture.parts())
    # No codec has a use for more than a few times the bytes of the samples themselves.
    most_useful = sum(3 * part.pixels.nbytes + 2**17 for part in parts)
    room = min(budget - file_size(assemble(picture, headers)), most_useful)
    even_share = min(room // len(parts), _EVEN_BYTES)
    details = np.array([_detail(part) for part in parts])
    rest = room - even_share * len(parts)
    shares = even_share + (rest * (details / details.sum())).astype(int)
    if even_share > 0:  # The field that holds a payload's length grows with that length.
        full = [
            replace(header, payload=bytes(share))
            for header, share in zip(headers, shares, strict=True)
        ]
        for _ in range(file_size(assemble(picture, full)) - budget):
            shares[shares.argmax()] -= 1
    return [int(share) for share in shares]


def kl_budgets(parts: list[Picture], bits: float) -> list[int]:
    """Return each part's whole number of the bits of KL, in proportion to its detail."""
    details = np.array([_detail(part) for part in parts])
    running_totals = np.rint(bits * details.cumsum() / details.sum())
    return [int(share) for share in np.diff(running_totals, prepend=0)]


def _detail(part: Picture) -> float:
    """Return a number that is roughly in proportion to a part's bytes at any quality."""
    some_rows = part.pixels[:: max(len(part.pixels) // _DETAIL_ROWS, 1)]
    levels = replace(part, pixels=some_rows).levels()
    steps = np.abs(np.diff(levels, axis=1, append=levels[:, -1:]))
    return part.pixels.size * (0.01 + float(np.log2(1 + steps / 4).mean()))
