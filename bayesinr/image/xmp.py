"""Reading and filtering XMP, and the safe parsing of XML that OME-TIFF and GDAL share with it.

An XMP *packet* is XML in which RDF's descriptions hold *properties*, each as an attribute or as a
child element.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
# An attribute in one of these namespaces is a part of the syntax, and no property.
_SYNTAX_NAMESPACES = (_RDF, "http://www.w3.org/2000/xmlns/", None)
_PACKET = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{}<?xpacket end="w"?>'
_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))[1-8]""")
_THUMBNAILS = re.compile(rb"<(x[ma]p):Thumbnails>.*?</\1:Thumbnails>", re.DOTALL)
_MOST_THUMBNAIL_LISTS = 4
_MOST_ELEMENTS = 2**17  # A tree takes about a kilobyte for each.
_MOST_LEVELS = 100  # minidom's own methods recurse, so a deeper tree would overflow the stack.


class Property(NamedTuple):
    """One field of an XMP packet."""

    namespace: str
    names: str  # Its own name, and those of all the elements and attributes inside it.
    value: str  # An attribute's value, or an element's whole XML.


def parse_xml(text: bytes) -> minidom.Document | None:
    """Return the tree of some XML, or `None` if that is damaged, huge or too deep.

    XML that may define entities is refused too, since those can expand without end.
    """
    is_utf_16 = b"\0" in text.rstrip(b"\0")  # It would hide a DOCTYPE from this search.
    if b"<!DOCTYPE" in text or is_utf_16 or text.count(b"<") > _MOST_ELEMENTS:
        return None
    try:
        document = minidom.parseString(text.strip(b"\0 \t\r\n"))
    except (ExpatError, LookupError, ValueError):
        return None
    level: list = [document]
    for _ in range(_MOST_LEVELS):
        level = [child for node in level for child in node.childNodes]
    return None if level else document


def child_elements(parent: minidom.Element) -> list[minidom.Element]:
    """Return the elements directly inside another, without the text between them."""
    return [node for node in parent.childNodes if isinstance(node, minidom.Element)]


def upright(xmp: bytes) -> bytes:
    """Return the packet for a picture that has been turned upright, without any thumbnails."""
    turned = _ORIENTATION.sub(rb"\g<1>1", xmp)
    return _THUMBNAILS.sub(b"", turned, _MOST_THUMBNAIL_LISTS)


def properties(xmp: bytes) -> list[Property]:
    """Return a packet's properties. One that cannot be read is one property of no namespace."""
    if not xmp:
        return []
    document = parse_xml(xmp)
    if document and document.getElementsByTagNameNS(_RDF, "RDF"):
        return [item for item, _ in _removable_properties(document)]
    return [Property("", "", xmp.decode("latin-1"))]


def filtered(xmp: bytes, is_kept: Callable[[Property], bool]) -> bytes:
    """Return the packet with the properties that `is_kept` accepts, or no bytes if none is left."""
    document = parse_xml(xmp)
    if not document or not document.documentElement:
        return b""
    items = list(_removable_properties(document))
    removals = [remove for item, remove in items if not is_kept(item)]
    if len(removals) == len(items):
        return b""
    for remove in removals:
        remove()
    text = document.documentElement.toxml()
    return (_PACKET.format(text) if b"<?xpacket" in xmp else text).encode()


def _removable_properties(
    document: minidom.Document,
) -> Iterator[tuple[Property, Callable[[], object]]]:
    """Yield each property of a packet's tree, with the function that removes it from there."""
    for root in document.getElementsByTagNameNS(_RDF, "RDF"):
        for description in child_elements(root):
            for attribute in _property_attributes(description):
                namespace = attribute.namespaceURI or ""
                item = Property(namespace, attribute.localName or "", attribute.value)
                yield item, partial(description.removeAttributeNode, attribute)
            for element in child_elements(description):
                item = Property(element.namespaceURI or "", _names_in(element), element.toxml())
                yield item, partial(description.removeChild, element)


def _property_attributes(element: minidom.Element) -> list[minidom.Attr]:
    """Return those of an element's attributes that are not a part of the syntax."""
    attributes = element.attributes.values()
    return [item for item in attributes if item.namespaceURI not in _SYNTAX_NAMESPACES]


def _names_in(element: minidom.Element) -> str:
    """Return the names of an element and of all elements and attributes in it, between spaces."""
    elements = [element, *element.getElementsByTagName("*")]
    attributes = [attribute for inner in elements for attribute in _property_attributes(inner)]
    return " ".join(node.localName or "" for node in (*elements, *attributes))
