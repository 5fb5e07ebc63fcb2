"""XMP packets, and the XML that OME-TIFF shares with them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_SYNTAX = (_RDF, "http://www.w3.org/2000/xmlns/", None)
_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[1-8]""")
_THUMBNAIL = re.compile(rb"<(x[ma]p):Thumbnails>.*?</\1:Thumbnails>", re.DOTALL)
_MOST_ELEMENTS, _DEEPEST = 2**17, 100  # A tree takes about a kilobyte for each.
_PACKET = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{}<?xpacket end="w"?>'


class Property(NamedTuple):
    namespace: str
    names: str  # Its own, and those of all that is inside it.
    value: str


def parse_xml(text: bytes) -> minidom.Document | None:
    """`None` for what is damaged, huge, or defines entities, which may expand without end."""
    if b"<!DOCTYPE" in text or b"\0" in text.rstrip(b"\0") or text.count(b"<") > _MOST_ELEMENTS:
        return None
    try:
        document = minidom.parseString(text.strip(b"\0 \t\r\n"))
    except (ExpatError, LookupError, ValueError):
        return None
    level: list = [document]
    for _ in range(_DEEPEST):  # minidom's own methods recurse.
        level = [child for node in level for child in node.childNodes]
    return None if level else document


def upright(xmp: bytes) -> bytes:
    """For a picture that is shown as it is stored, and without thumbnails."""
    return _THUMBNAIL.sub(b"", _ORIENTATION.sub(rb"\g<1>1", xmp), 4)


def _properties(document: minidom.Document) -> Iterator[tuple[Property, Callable[[], object]]]:
    """Each with the function that removes it."""
    for root in document.getElementsByTagNameNS(_RDF, "RDF"):
        for holder in (x for x in root.childNodes if isinstance(x, minidom.Element)):
            for own in [x for x in holder.attributes.values() if x.namespaceURI not in _SYNTAX]:
                found = Property(own.namespaceURI or "", own.localName or "", own.value)
                yield found, partial(holder.removeAttributeNode, own)
            for node in [x for x in holder.childNodes if isinstance(x, minidom.Element)]:
                inside = [node, *node.getElementsByTagName("*")]
                attributes = [a for x in inside for a in x.attributes.values()]
                attributes = [x for x in attributes if x.namespaceURI not in _SYNTAX]
                names = " ".join(x.localName or "" for x in (*inside, *attributes))
                found = Property(node.namespaceURI or "", names, node.toxml())
                yield found, partial(holder.removeChild, node)


def properties(xmp: bytes) -> list[Property]:
    """A packet that cannot be read is one property of no namespace."""
    if document := parse_xml(xmp) if xmp else None:
        found = [own for own, _ in _properties(document)]
        if found or document.getElementsByTagNameNS(_RDF, "RDF"):
            return found
    return [Property("", "", xmp.decode("latin-1"))] if xmp else []


def filtered(xmp: bytes, is_kept: Callable[[Property], bool]) -> bytes:
    if not (document := parse_xml(xmp)) or not document.documentElement:
        return b""
    found = [*_properties(document)]
    removals = [remove for own, remove in found if not is_kept(own)]
    for remove in removals:
        remove()
    if len(removals) == len(found):
        return b""
    text = document.documentElement.toxml()
    return (_PACKET.format(text) if b"<?xpacket" in xmp else text).encode()
