"""An `exact` payload, as `info` describes it."""

from collections.abc import Callable
from typing import Any

from bayesinr.bitstream.container import Container
from bayesinr.codecs.interface import Description


def describe(container: Container, load: Callable[[], Any]) -> Description:
    assert container.exact
    return Description(
        {"max_error": container.exact.max_error}, {"samples": len(container.payload)}
    )
