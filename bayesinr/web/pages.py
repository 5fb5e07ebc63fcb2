"""Assemble the self-contained viewer, and the files that a site serves for `<bayesinr-img>`.

The scripts in this folder are ES modules, but a page that is opened from disk can import nothing.
So each entry point is joined with the modules that it imports into one script. Those modules then
share one scope: their top-level names must differ, and an import cannot rename anything.
"""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from importlib import resources
from string import Template

from bayesinr.priors.store import SUFFIX, PriorFile, read_prior
from bayesinr.settings import DEFAULT_PRIOR, EXACT_PRIOR, JPEG_PRIOR

_ASSETS = resources.files("bayesinr.web")
_IMPORT_STATEMENT = re.compile(r'^import \{[^}]*\} from "\./([^"]+)";\n', re.MULTILINE)
_EXPORT_KEYWORD = re.compile(r"^export ", re.MULTILINE)


def viewer_page(
    priors: Iterable[PriorFile], pictures: dict[str, bytes], references: Iterable[bytes]
) -> bytes:
    """Return the viewer as one HTML file that holds the decoder and all of these files.

    `pictures` are the compressed files to show, by their names. `references` are compressed files
    that the pictures were coded against, and are not shown.
    """
    data_elements = [
        _data_element(_bundle("worker.js").encode(), {"id": "worker"}),
        _data_element(_decoder_module(), {"id": "module"}),
    ]
    usual_hashes = {read_prior(name).hash for name in (DEFAULT_PRIOR, EXACT_PRIOR, JPEG_PRIOR)}
    for prior in priors:
        attributes = {"data-prior": prior.id}
        if prior.hash in usual_hashes:
            attributes["data-usual"] = ""  # The page loads it before any file needs it.
        data_elements.append(_data_element(prior.data, attributes))
    for name, picture in pictures.items():
        data_elements.append(_data_element(picture, {"data-picture": "", "data-name": name}))
    for reference in references:
        data_elements.append(_data_element(reference, {"data-reference": ""}))

    # The page's content security policy lets only the script with this hash run.
    script = _bundle("viewer.js")
    script_digest = hashlib.sha256(script.encode()).digest()
    page = Template(_read_text("viewer.html")).substitute(
        script=script,
        script_hash=f"sha256-{base64.b64encode(script_digest).decode()}",
        style=_read_text("viewer.css"),
        data="\n".join(data_elements),
    )
    return page.encode(errors="replace")  # A file's name may not be valid Unicode.


def site_files(priors: Iterable[PriorFile]) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the contents of each file that `<bayesinr-img>` needs."""
    for entry_point in ("bayesinr-img.js", "worker.js"):
        yield entry_point, _bundle(entry_point).encode()
    yield "decoder.wasm", _decoder_module()
    for prior in priors:
        yield f"priors/{prior.id}{SUFFIX}", prior.data


def _bundle(entry_point: str) -> str:
    """Return one script that holds a module after all the modules that it imports."""
    imports: dict[str, list[str]] = {}
    unread = [entry_point]
    while unread:
        name = unread.pop()
        imports[name] = _IMPORT_STATEMENT.findall(_read_text(name))
        unread += [imported for imported in imports[name] if imported not in imports]

    # A worker is run as a classic script, which unlike a module is not strict by itself.
    parts = ['"use strict";\n']
    for name in TopologicalSorter(imports).static_order():
        source = _IMPORT_STATEMENT.sub("", _read_text(name))
        if name != entry_point:
            source = _EXPORT_KEYWORD.sub("", source)
        parts.append(source)
    return "\n".join(parts)


def _data_element(data: bytes, attributes: dict[str, str]) -> str:
    """Return an HTML element that holds bytes as base64, and that a browser does not run."""
    markup = "".join(f' {name}="{html.escape(value)}"' for name, value in attributes.items())
    return f'<script type="text/plain"{markup}>{base64.b64encode(data).decode()}</script>'


def _decoder_module() -> bytes:
    """Return the C decoder as WebAssembly."""
    return _ASSETS.joinpath("decoder.wasm").read_bytes()


def _read_text(name: str) -> str:
    """Return a file of this folder, with line feeds for its line ends.

    A browser changes line ends in the same way before it checks a script's hash.
    """
    return _ASSETS.joinpath(name).read_text("utf-8")
