"""How many of a tree's images come back whole from `--lossless`. It needs exiftool.

The judges are a byte comparison, or else tifffile or libpng together with exiftool.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import typer

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.io.reading import is_raw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from judging import largest_error  # noqa: E402

_PACKING = ("SourceFile", "System:", "Offsets", "ByteCounts")


def tags_of(path: Path) -> dict:
    ran = subprocess.run(
        ["exiftool", "-j", "-a", "-u", "-G1", "-n", "-b", path], capture_output=True
    )
    found = json.loads(ran.stdout)[0].items()
    return {key: x for key, x in found if not any(word in key for word in _PACKING)}


def main(folder: Path) -> None:
    counts, sizes, most = Counter[str](), Counter[tuple[str, str]](), -(2**62)
    with tempfile.TemporaryDirectory() as scratch:
        for path in [*find_images([folder]), *filter(is_raw, folder.rglob("*"))]:
            try:
                data = bayesinr.compress(path, lossless=True)
            except bayesinr.ImageError as error:
                counts["refused"] += 1
                print(error)
                continue
            original, back = path.read_bytes(), Path(scratch, path.name)
            back.write_bytes(restored := bayesinr.decompress_file(data))
            if restored == original:
                counts["byte for byte"] += 1
            elif not largest_error(original, restored) and tags_of(path) == tags_of(back):
                counts["the same samples and tags"] += 1
            else:
                counts["not whole"] += 1
                print(f"{path}: not whole")
            most = max(most, len(data) - len(original))
            sizes.update(
                {(path.parent.name, "from"): len(original), (path.parent.name, "to"): len(data)}
            )
    print(dict(counts), f"and none grew by more than {most} bytes")
    for name in sorted({name for name, _ in sizes}):
        print(f"{name}: {sizes[name, 'to']:,} of {sizes[name, 'from']:,} bytes")


if __name__ == "__main__":
    typer.run(main)
