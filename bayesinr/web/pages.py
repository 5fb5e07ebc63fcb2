"""The self-contained viewer, and the files that a site serves."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from string import Template

from bayesinr.priors.store import SUFFIX, PriorFile

_VIEWER_SCRIPTS = "decoder.js", "facts.js", "library.js", "viewer.js"  # Each after its imports.
_SITE_FILES = "bayesinr-img.js", "decoder.js", "worker.js", "decoder.wasm"


def _asset(name: str) -> bytes:
    return resources.files("bayesinr.web").joinpath(name).read_bytes()


def _text(name: str) -> str:
    """With the line ends that a browser gives it, since the script's hash must match."""
    return resources.files("bayesinr.web").joinpath(name).read_text("utf-8")


def _held(data: bytes, attributes: dict[str, str]) -> str:
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    return f'<script type="text/plain"{listed}>{base64.b64encode(data).decode()}</script>'


def viewer_page(
    priors: Iterable[PriorFile], pictures: dict[str, bytes], references: Iterable[bytes]
) -> bytes:
    """`pictures` are compressed files by their names. `references` are needed, but not shown."""
    script = re.sub(r"(?m)^import .*\n", "", "".join(map(_text, _VIEWER_SCRIPTS)))
    data = [
        _held(_asset("worker.js"), {"id": "worker"}),
        _held(_asset("decoder.wasm"), {"id": "module"}),
        *(_held(x.data, {"data-prior": x.id}) for x in priors),
        *(_held(x, {"data-picture": "", "data-name": name}) for name, x in pictures.items()),
        *(_held(x, {"data-reference": ""}) for x in references),
    ]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = Template(_text("viewer.html")).substitute(
        script=script,
        script_hash=f"sha256-{digest}",
        style=_text("viewer.css"),
        data="\n".join(data),
    )
    return page.encode(errors="replace")


def site_files(priors: Iterable[PriorFile]) -> Iterator[tuple[str, bytes]]:
    """What `<bayesinr-img>` needs, by each one's path."""
    yield from ((name, _asset(name)) for name in _SITE_FILES)
    yield from ((f"priors/{x.id}{SUFFIX}", x.data) for x in priors)
