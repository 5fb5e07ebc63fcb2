"""Decoding: from a compressed file's bytes to a picture, an array or an image file.

`file.py` opens a compressed file. `picture.py` decodes it to a picture or an array, and
`image_file.py` to the bytes of an image file. Those two choose among three kinds of file:

- A lossy one has a codec's payloads. See `lossy.py`, and `inter.py` for inter prediction.
- A lossless or bounded picture has exact samples. See `lossless.py` and `tiles.py`.
- A file that holds its source has the rest of that file too. See `source.py`.

Nothing in this package imports anything that encodes or trains, or torch.
"""
