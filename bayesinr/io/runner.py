"""Where image libraries run: in this process, or in children so that a crash costs one file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from bayesinr.io.pillow import child_setup
from bayesinr.runtime.isolation import Isolated, Runner, directly


@contextmanager
def library_runner(is_batch: bool) -> Iterator[Runner]:
    """Yield the runner for some files. A lone file's crash harms no other, so it gets no child."""
    with closing(Isolated(child_setup())) as isolated:
        yield isolated if is_batch else directly
