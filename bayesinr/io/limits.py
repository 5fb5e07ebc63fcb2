"""The limits on a picture's size, which a reader checks before it decodes any pixels.

There are two: the user's limit on pixels, and the memory that this machine has free.
"""

from typing import NamedTuple

from bayesinr.limits import MAX_PIXELS, check_parts, check_size
from bayesinr.runtime.memory import require_memory

_READING_BYTES = 12  # The memory that reading takes, for each pixel of all bands and pages.


class Memory(NamedTuple):
    """The memory that the work after reading will take, for the largest band or page."""

    pixel_bytes: int = 0  # For each pixel that is worked on at once.
    most_untiled: int = 2**62  # A picture of more pixels is worked on a tile at a time.
    tile_pixels: int = 0

    def bytes_for(self, pixels: int) -> int:
        """Return the bytes that reading and then working on this many pixels take."""
        if pixels > self.most_untiled:
            return self.pixel_bytes * self.tile_pixels + _READING_BYTES * pixels
        return max(self.pixel_bytes, _READING_BYTES) * pixels


class Limits(NamedTuple):
    """The most pixels that a file may have, and the memory that each kind of picture needs."""

    max_pixels: int = MAX_PIXELS
    photo: Memory = Memory()
    measurement: Memory = Memory()  # Also for any picture of several bands or pages.

    def check(
        self, width: int, height: int, *, parts: int = 1, pixels: int = 0, is_measured: bool = False
    ) -> None:
        """Raise an error if a picture is over the limit, or would not fit in memory.

        `width` and `height` are those of its largest page. `parts` counts its bands and pages.
        `pixels` counts the pixels of all of them, and may be left out if they are of one size.
        """
        largest = width * height
        pixels = pixels or parts * largest
        check_size(width, height, self.max_pixels)
        check_parts(parts, pixels, self.max_pixels)
        work = self.measurement if is_measured or parts > 1 else self.photo
        require_memory(work.bytes_for(largest) + _READING_BYTES * (pixels - largest))
