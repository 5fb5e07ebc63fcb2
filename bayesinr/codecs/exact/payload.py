"""An `exact` payload, as `info` describes it."""

from collections.abc import Callable
from typing import Any

from bayesinr.codecs.interface import Description
from bayesinr.format.container import Container


def describe(container: Container, load: Callable[[], Any]) -> Description:
    assert container.exact
    return Description(
        {"max_error": container.exact.max_error}, {"samples": len(container.payload)}
    )
