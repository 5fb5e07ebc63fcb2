"""Letting tasks that run side by side take turns, in order, at the part that must be in order."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Self


class Turns:
    """The turns of the tasks numbered from 0, for a `with` block that waits for those tasks.

    If a task fails, no later one gets its turn. The block then ends with that task's error, and the
    tasks that still wait end with a `CancelledError`.
    """

    def __init__(self) -> None:
        """Give the first turn to task 0."""
        self._changed = threading.Condition()
        self._current = 0
        self._is_over = False

    def __enter__(self) -> Self:
        """Return the turns."""
        return self

    def __exit__(self, *_: object) -> None:
        """End every task that waits for its turn, or that will come to wait for it."""
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    @contextmanager
    def of(self, task: int) -> Iterator[None]:
        """Run a block once each earlier task has finished its own."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or self._current == task)
            if self._is_over:
                raise CancelledError
        yield
        with self._changed:
            self._current += 1
            self._changed.notify_all()
