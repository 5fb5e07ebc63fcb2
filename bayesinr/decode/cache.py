"""A cache of decoded arrays, which forgets the least recently used when it is full."""

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np


class ArrayCache:
    """Holds arrays by any key. Several threads may use it at once."""

    def __init__(self, most_bytes: int, most_arrays: float = math.inf) -> None:
        """Start empty, with these limits."""
        self._most_bytes = most_bytes
        self._most_arrays = most_arrays
        self._arrays = OrderedDict[Hashable, np.ndarray]()
        self._bytes = 0
        self._lock = threading.Lock()

    def grow_to(self, most_bytes: int) -> None:
        """Raise the limit on bytes to this, unless it is higher already."""
        self._most_bytes = max(self._most_bytes, most_bytes)

    def get(self, key: Hashable) -> np.ndarray | None:
        """Return the array with this key, or `None` if it is not held."""
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: Hashable, array: np.ndarray) -> None:
        """Hold an array, even one that is over the limit by itself, and forget others as needed."""
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self._bytes += array.nbytes
            room = max(self._most_bytes, array.nbytes)
            while self._bytes > room or len(self._arrays) > self._most_arrays:
                _, oldest = self._arrays.popitem(last=False)
                self._bytes -= oldest.nbytes
