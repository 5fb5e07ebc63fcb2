"""Files to pictures and back, and files to their stored samples and back.

A file can be used in two ways:

- It is *read* as the picture that a viewer would show (`reading.py`), and a picture is *written*
  as a file of any format (`writing.py`).
- It is *split* into its stored samples and a *layout* of all its other bytes (`opening.py`). The
  layout *joins* the samples to the same file again, and `held.py` reads a part of it.

Each format has a module or a folder in `formats/`, which describes it by a `FileFormat`
(`file_format.py`). The code above finds a format only through `registry.py`.
"""
