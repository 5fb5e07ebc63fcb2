"""`bayesinr viewer`."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from bayesinr.cli.common import Force, References, counted, say, warn
from bayesinr.errors import FormatError, LimitError, naming
from bayesinr.priors.store import PriorFile, read_prior, shipped_priors
from bayesinr.runtime.attributes import Attributes, read_attributes
from bayesinr.runtime.files import refuse_existing, write_atomically
from bayesinr.settings import DEFAULT_PRIOR, EXACT_PRIOR

_MOST_EMBEDDED_BYTES = 2**28  # A browser holds a page several times over.


class _Contents(NamedTuple):
    priors: list[PriorFile]
    pictures: dict[str, bytes]  # By their names.
    references: list[bytes]  # Those that lie elsewhere.
    like: Attributes | None  # Of the most private of them all.


def viewer(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PAGE.html", help="[default: viewer.html]"),
    ] = None,
    embed: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            readable=False,
            help="Put this folder's compressed files in the page, with all that they need.",
        ),
    ] = None,
    site: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="In place of a page, write the <bayesinr-img> element."
        ),
    ] = None,
    prior: Annotated[
        str | None, typer.Option(help="Your own prior, to include with the shipped ones.")
    ] = None,
    reference: References = None,
    force: Force = False,
) -> None:
    """Write a web page that opens compressed files, with no network and no install."""
    from bayesinr.web.pages import site_files, viewer_page

    if site and (output or embed):
        raise typer.BadParameter("--site writes a folder, and cannot go with -o or --embed")
    named = [read_prior(prior)] if prior else []
    for own in named:
        own.metadata()
    if site:
        files = {site / name: data for name, data in site_files([*shipped_priors(), *named])}
        for path in files:
            refuse_existing(path, force)
        for path, data in files.items():
            write_atomically(path, data, replace=force)
        say(f'{site}: serve it, and add <script type="module" src="{site.name}/bayesinr-img.js">')
        return
    refuse_existing(output := output or Path("viewer.html"), force)
    priors, pictures, references, like = _Contents([*shipped_priors()], {}, [], None)
    if embed:
        first = next(iter(named), None)
        priors, pictures, references, like = _embedded(embed, first, reference or [])
    page = viewer_page({x.hash: x for x in (*priors, *named)}.values(), pictures, references)
    write_atomically(output, page, like=like, replace=force)
    holding = f", with {counted(len(pictures), 'picture')}" * bool(embed)
    say(f"{output}: {len(page) / 1e6:.1f} MB{holding}")


def _embedded(folder: Path, named: PriorFile | None, places: list[Path]) -> _Contents:
    from bayesinr.archive.members import Contents
    from bayesinr.bitstream.container import read_path
    from bayesinr.pipeline.c_decoder import left_out
    from bayesinr.pipeline.opened import Drawing, open_with_any_prior
    from bayesinr.pipeline.references import References

    contents = Contents(recursive=True, takes_others=False)
    contents.add([folder])
    for path, fault in contents.faults:
        raise FormatError(f"{path}: {fault}")
    entries = [member for member in contents.members if member.is_compressed]
    how = Drawing(references=References(places))
    notes = [*contents.notes]
    priors, pictures = [read_prior(DEFAULT_PRIOR), read_prior(EXACT_PRIOR)], dict[str, bytes]()
    needed, held, size = dict[bytes, Path](), set[bytes](), 0
    for entry in entries:
        with naming(entry.path):
            if (size := size + len(data := read_path(entry.path))) > _MOST_EMBEDDED_BYTES:
                raise LimitError(f"a page holds at most {_MOST_EMBEDDED_BYTES >> 20} MiB of files")
            chain = open_with_any_prior(data, named, entry.path.parent, how).chain()
            chain[0].container.check_tiles()
            cause = left_out(chain[0])
        if cause:
            notes.append(f"{entry.path}: the page can hand out, but not draw, {cause}")
        pictures[(entry.inside / entry.path.name).as_posix()] = bytes(data)
        priors += [x.prior_file for x in chain]
        needed |= {x.digest: x.path for x in chain if x.path}
        held.add(chain[0].digest)
    for note in notes:
        warn(note)
    others = [path for digest, path in needed.items() if digest not in held]
    like = None
    for path in (*(entry.path for entry in entries), *others):
        attributes = read_attributes(path).for_derived_file()
        like = attributes if like is None else like.as_private_as(attributes)
    return _Contents(priors, pictures, [bytes(read_path(x)) for x in others], like)
