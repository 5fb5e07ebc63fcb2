"""The names of the priors and the configs that ship with the package.

A *stem* is the name of such a file without its suffix. Stems that are one word and a number, such
as `photo1` and `photo2`, are the versions of a *family*, and the word alone means the newest one.
"""

import re
from collections.abc import Iterable


def family_of(stem: str) -> str:
    """Return the family of a stem. One such as `siren` or `bayes-cifar10` is a family by itself."""
    versioned = re.fullmatch(r"([a-z]+)\d+", stem)
    return versioned[1] if versioned else stem


def oldest_first(stems: Iterable[str]) -> list[str]:
    """Return the stems in an order that has each family's versions from oldest to newest."""
    return sorted(stems, key=lambda stem: (len(stem), stem))  # So 10 comes after 9.


def stems_by_name(stems: Iterable[str]) -> dict[str, str]:
    """Return the stem that each name means. A name is a stem itself, or else a family."""
    ordered = oldest_first(stems)
    themselves = {stem: stem for stem in ordered}
    newest = {family_of(stem): stem for stem in ordered}
    return themselves | newest
