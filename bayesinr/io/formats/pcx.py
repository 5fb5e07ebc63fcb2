"""PCX, of which Pillow reads all."""

from bayesinr.io.file_format import FileFormat, PillowReader

FORMAT = FileFormat(name="PCX", suffixes=(".pcx",), pillow=PillowReader())
