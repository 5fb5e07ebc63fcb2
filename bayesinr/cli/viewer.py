"""The `bayesinr viewer` command, which writes a web page or a site that opens compressed files.

A *page* is one HTML file that holds the decoder and the priors, and with `--embed` some compressed
files too. A *site* is a folder of scripts and priors for the `<bayesinr-img>` element. A file's
*reference* is another compressed file that it was predicted from, and so cannot be decoded without.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from bayesinr.bitstream.envelope import read_path
from bayesinr.cli.common import Force, References, counted, say, warn
from bayesinr.errors import FormatError, LimitError, naming
from bayesinr.priors.store import PriorFile, read_prior, shipped_priors
from bayesinr.runtime.attributes import Attributes, read_attributes
from bayesinr.runtime.files import refuse_existing, write_atomically
from bayesinr.settings import DEFAULT_PRIOR, EXACT_PRIOR

if TYPE_CHECKING:
    from bayesinr.archive.members import Member

_MOST_EMBEDDED_BYTES = 2**28  # A browser holds a page several times over.


class _PageContents(NamedTuple):
    """What a page holds besides its code."""

    priors: list[PriorFile]  # One may be listed more than once.
    pictures: dict[str, bytes]  # The compressed files to show, by their names.
    references: list[bytes]  # The other files that those need.
    attributes: Attributes | None  # For the page's file: as private as any file in it.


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
    if site and (output or embed):
        raise typer.BadParameter("--site writes a folder, and cannot go with -o or --embed")
    named_prior = None
    if prior:
        named_prior = read_prior(prior)
        named_prior.metadata()  # This refuses a file that is no prior.
    if site:
        _write_site(site, named_prior, force)
    else:
        _write_page(output or Path("viewer.html"), embed, named_prior, reference or [], force)


def _write_site(folder: Path, named_prior: PriorFile | None, force: bool) -> None:
    """Write the element's files, with the shipped priors and the named one, and print its tag."""
    from bayesinr.web.pages import site_files

    priors = list(shipped_priors())
    if named_prior:
        priors.append(named_prior)
    files = {folder / name: data for name, data in site_files(priors)}
    for path in files:
        refuse_existing(path, force)
    for path, data in files.items():
        write_atomically(path, data, replace=force)
    say(f'{folder}: serve it, and add <script type="module" src="{folder.name}/bayesinr-img.js">')


def _write_page(
    output: Path,
    embed: Path | None,
    named_prior: PriorFile | None,
    reference_places: list[Path],
    force: bool,
) -> None:
    """Write a page, with the compressed files of the folder `embed` if one is given."""
    from bayesinr.web.pages import viewer_page

    refuse_existing(output, force)
    if embed:
        contents = _embedded_contents(embed, named_prior, reference_places)
    else:
        contents = _PageContents(list(shipped_priors()), {}, [], None)
    priors_by_hash = {prior.hash: prior for prior in contents.priors}
    if named_prior:
        priors_by_hash[named_prior.hash] = named_prior
    page = viewer_page(priors_by_hash.values(), contents.pictures, contents.references)
    write_atomically(output, page, like=contents.attributes, replace=force)
    message = f"{output}: {len(page) / 1e6:.1f} MB"
    if embed:
        message += f", with {counted(len(contents.pictures), 'picture')}"
    say(message)


def _embedded_contents(
    folder: Path, named_prior: PriorFile | None, reference_places: list[Path]
) -> _PageContents:
    """Return a folder's compressed files with the priors and the references that they need.

    Each file is checked, and a warning names any that the page will be unable to draw.
    """
    from bayesinr.decode.c_decoder import left_out_of_browsers
    from bayesinr.decode.file import open_with_any_prior
    from bayesinr.decode.options import DecodeOptions
    from bayesinr.decode.references import References

    members, notes = _compressed_files_in(folder)
    options = DecodeOptions(references=References(reference_places))
    priors = [read_prior(DEFAULT_PRIOR), read_prior(EXACT_PRIOR)]
    pictures: dict[str, bytes] = {}
    embedded_digests: set[bytes] = set()
    needed_paths: dict[bytes, Path] = {}  # By their files' digests.
    total_bytes = 0
    for member in members:
        with naming(member.path):
            data = read_path(member.path)
            total_bytes += len(data)
            if total_bytes > _MOST_EMBEDDED_BYTES:
                raise LimitError(f"a page holds at most {_MOST_EMBEDDED_BYTES >> 20} MiB of files")
            # The chain is the file, then its reference, then that one's reference, and so on.
            chain = open_with_any_prior(data, named_prior, member.path.parent, options).chain()
            opened = chain[0]
            opened.container.check_tiles()
            undrawable = left_out_of_browsers(opened)
        if undrawable:
            notes.append(f"{member.path}: the page can hand out, but not draw, {undrawable}")
        pictures[(member.inside / member.path.name).as_posix()] = bytes(data)
        embedded_digests.add(opened.digest)
        priors += [link.prior_file for link in chain]
        needed_paths |= {link.digest: link.path for link in chain if link.path}
    for note in notes:
        warn(note)

    outside = [path for digest, path in needed_paths.items() if digest not in embedded_digests]
    attributes = _most_private([member.path for member in members] + outside)
    references = [bytes(read_path(path)) for path in outside]
    return _PageContents(priors, pictures, references, attributes)


def _compressed_files_in(folder: Path) -> tuple[list["Member"], list[str]]:
    """Return the compressed files in a folder's tree, and the notes that its search made."""
    from bayesinr.archive.members import Contents

    contents = Contents(recursive=True, takes_others=False)
    contents.add([folder])
    if contents.faults:
        path, fault = contents.faults[0]
        raise FormatError(f"{path}: {fault}")
    members = [member for member in contents.members if member.is_compressed]
    return members, list(contents.notes)


def _most_private(paths: list[Path]) -> Attributes | None:
    """Return attributes that let no one read a file who cannot read all of these, if any."""
    most_private = None
    for path in paths:
        attributes = read_attributes(path).for_derived_file()
        most_private = (
            attributes if most_private is None else most_private.as_private_as(attributes)
        )
    return most_private
