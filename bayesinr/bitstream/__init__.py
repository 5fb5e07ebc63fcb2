"""The bytes of a compressed file, as `docs/format.md` specifies them.

`container.py` has the value that a file holds. `writer.py` turns that into bytes and `reader.py`
turns it back. `envelope.py` has what lies around it: the magic, the prior's id and the checksum.
The other modules each have one section or index. Nothing here imports numpy.
"""
