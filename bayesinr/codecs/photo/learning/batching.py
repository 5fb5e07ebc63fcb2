"""Sorting examples into batches for a device, where each batch takes a whole pass of the model."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from bayesinr.codecs.photo.learning.examples import Example

_MOST_WAITING_BATCHES = 4


class Batcher:
    """Examples wait here until enough of one size and kind have come to fill a batch.

    A pass takes a GPU about as long for one example as for a full batch. Full batches also have
    the same shapes every time, so that the GPU can replay a recorded pass.
    """

    def __init__(self, draws: int, draw_pixels: int) -> None:
        """A full batch is as large as `draws` draws of examples, each with `draw_pixels`."""
        self.draws = draws
        self.pixels = draws * draw_pixels
        self._waiting = defaultdict[Hashable, list[Example]](list)

    def _full_count(self, examples: list[Example]) -> int:
        return max(self.pixels // examples[0].area, 1)

    def _fullness(self, examples: list[Example]) -> float:
        return len(examples) / self._full_count(examples) if examples else 0

    def take(self, draw: Callable[[int], list[Example]]) -> list[Example]:
        """Return a batch. It is short only if too many examples wait, as when all sizes differ."""
        while True:
            fullest = max(self._waiting.values(), key=self._fullness, default=[])
            waiting_batches = sum(map(self._fullness, self._waiting.values()))
            if self._fullness(fullest) >= 1 or waiting_batches >= _MOST_WAITING_BATCHES:
                batch = fullest[: self._full_count(fullest)]
                del fullest[: len(batch)]
                return batch
            for example in draw(self.draws):
                height, width, colour = example.canvas[:3]
                self._waiting[height, width, colour, bool(example.canvas.reference)].append(example)
