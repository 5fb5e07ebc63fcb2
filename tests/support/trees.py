"""These functions make random trees, and record a tree without any of the package's code."""

import io
import os
import stat
import struct
from pathlib import Path

import numpy as np
import tifffile
from helpers import photo
from PIL import Image

ACCESS_ACL = "system.posix_acl_access"
DEFAULT_ACL = "system.posix_acl_default"
NAMES = [
    *("a", "a.png", "a.jpg", "a.bin", "a.png.bin", "A.png", "a.PNG", "a.tif", "a.bin.copy"),
    *("README", "readme", "Dr. Smith chest CT", "2.25.1029384756123", "scan.001", "scan.002"),
    *(".hidden", ".hidden.png", ".bayesinr-catalogue", ".bayesinr-manifest", ".bayesinr-x.partial"),
    *("prior-0123456789abcdef.safetensors", "replaced-00.bin", "-", "new\nline.png", 'q"\\.png'),
    *("\u00e9.png", "e\u0301.png", os.fsdecode(b"\xff\xfe.png"), "trailing.", "x" * 251 + ".png"),
    "y" * 255,
]


def acl(user, group_may=0):
    """Return an ACL that lets one more user read, with Linux's tags for its five entries."""
    entries = [(0x01, 6, -1), (0x02, 4, user), (0x04, group_may, -1), (0x10, 4, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def has_extended_attributes(folder):
    try:
        os.setxattr(folder, "user.probe", b"")
        os.removexattr(folder, "user.probe")
        os.setxattr(folder, DEFAULT_ACL, acl(1))
        os.removexattr(folder, DEFAULT_ACL)
    except (AttributeError, OSError):
        return False
    return True


def dicom(rng, preamble=b""):
    return preamble.ljust(128, b"\0") + b"DICM\x02\0\0\0UL\x04\0" + rng.randbytes(60)


def random_content(rng):
    pixels = photo(rng.randint(4, 14), rng.randint(4, 14), rng.randint(0, 300), rng.randint(0, 300))
    file = io.BytesIO()
    kind = rng.choice(["PNG", "PNG", "JPEG", "BMP", "tiff", "npy", "dicom", "bytes", "cut", "none"])
    if kind == "tiff":
        tifffile.imwrite(file, pixels.sum(2, dtype="u2"), compression=rng.choice([None, "zlib"]))
    elif kind == "npy":
        np.save(file, pixels / 7)
    elif kind == "dicom":
        file.write(dicom(rng, rng.choice([b"", b"II*\0\x08\0\0\0"])))
    elif kind == "bytes":
        file.write(rng.randbytes(rng.randint(1, 40)))
    elif kind == "cut":
        Image.fromarray(pixels).save(file, "PNG")
        file.truncate(50)
    elif kind != "none":
        Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def set_random_attributes(rng, path):
    if not path.is_symlink():
        is_file_or_folder = path.is_file() or path.is_dir()
        modes = [0o755, 0o700, 0o2750, 0o1777] if path.is_dir() else [0o644, 0o600, 0o755, 0o640]
        path.chmod(rng.choice(modes))
        if is_file_or_folder and rng.random() < 0.25:
            os.setxattr(
                path, rng.choice(["user.a", "user.\u00e9"]), rng.randbytes(rng.randint(0, 9))
            )
        if is_file_or_folder and rng.random() < 0.15:
            os.setxattr(path, DEFAULT_ACL if path.is_dir() else ACCESS_ACL, acl(rng.randint(1, 99)))
    time = rng.randint(10**17, 15 * 10**17)
    os.utime(path, ns=(time, time), follow_symlinks=False)


def everything_in(top):
    return [Path(top, folder, name) for folder, *lists in _walk(top) for name in sum(lists, [])]


def _walk(top):
    for folder, folders, files in os.walk(top):
        yield os.path.relpath(folder, top), sorted(folders), sorted(files)


def add_random_entry(rng, top):
    existing = sorted(everything_in(top))
    folders = [path for path in existing if path.is_dir() and not path.is_symlink()]
    files = [path for path in existing if path not in folders]
    path = rng.choice([Path(top), Path(top), *folders]) / rng.choice(NAMES)
    if os.path.lexists(path):
        return
    kind = rng.choices(["file", "folder", "link", "hard link", "pipe"], [12, 3, 2, 2, 1])[0]
    if kind == "folder" and path != Path(top, ".bayesinr-catalogue"):  # That one is refused.
        path.mkdir()
    elif kind == "link":
        os.symlink(rng.choice([*NAMES, "..", "./", "/nowhere//at/all/"]), path)
    elif kind == "hard link" and files:
        os.link(rng.choice(files), path, follow_symlinks=False)
    elif kind == "pipe":
        os.mkfifo(path)
    else:
        path.write_bytes(random_content(rng))
    set_random_attributes(rng, path)


def random_tree(rng, top):
    Path(top).mkdir()
    for _ in range(rng.randint(1, 14)):
        add_random_entry(rng, top)
    set_random_attributes(rng, Path(top))


def _content(data):
    """Return a file's bytes, or of a PNG or a TIFF all but how its samples are deflated."""
    try:
        if data.startswith(b"\x89PNG"):
            image = Image.open(io.BytesIO(data))
            return image.mode, image.size, image.info, image.tobytes()
        if data.startswith(b"II*") and data[128:132] != b"DICM":
            with tifffile.TiffFile(io.BytesIO(data)) as tiff:
                tags = [(x.code, x.value) for x in tiff.pages[0].tags if x.code not in (273, 279)]
                return tags, tiff.asarray().tobytes()
    except (OSError, SyntaxError, ValueError):
        pass
    return data


def snapshot(top):
    """Return all that a tree is, by each entry's path."""
    entries, first_names = {}, {}
    for path in sorted([Path(top), *everything_in(top)]):
        status, name = path.lstat(), os.fsencode(path.relative_to(top))
        names = os.listxattr(path, follow_symlinks=False) if hasattr(os, "listxattr") else []
        entry = {
            "mode": stat.filemode(status.st_mode),
            "time": status.st_mtime_ns,
            "owner": (status.st_uid, status.st_gid),
            "extended": {x: os.getxattr(path, x, follow_symlinks=False) for x in names},
        }
        if stat.S_ISLNK(status.st_mode):
            entry["target"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            entry["content"] = _content(path.read_bytes())
        entry["first name"] = first_names.setdefault(status.st_ino, name)
        entries[name] = entry
    return entries
