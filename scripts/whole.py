"""Count the images that come back whole from `--lossless`: python scripts/whole.py FOLDER.

A restored file is whole if it has the original's bytes. Failing that, it is whole if tifffile or
libpng finds the same samples in it, and exiftool the same tags. The script needs exiftool.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import typer

import bayesinr
from bayesinr.archive.scan import find_images
from bayesinr.io.registry import refusal_by_name

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from judging import largest_error  # noqa: E402

# A tag with one of these words in its name is of the file's place on disk, or of its data's place.
IGNORED_TAGS = ("SourceFile", "System:", "Offsets", "ByteCounts")
NOT_WHOLE = "not whole"


def tags_of(path: Path) -> dict[str, Any]:
    """Return all the tags that exiftool finds in a file, but for the ignored ones."""
    command = ["exiftool", "-j", "-a", "-u", "-G1", "-n", "-b", path]
    (tags,) = json.loads(subprocess.run(command, capture_output=True).stdout)
    return {
        name: value
        for name, value in tags.items()
        if not any(word in name for word in IGNORED_TAGS)
    }


def verdict_on(original: Path, restored: Path) -> str:
    """Return in words how like the original a restored file is."""
    original_bytes = original.read_bytes()
    restored_bytes = restored.read_bytes()
    if restored_bytes == original_bytes:
        return "byte for byte"
    has_same_samples = largest_error(original_bytes, restored_bytes) == 0
    if has_same_samples and tags_of(original) == tags_of(restored):
        return "the same samples and tags"
    return NOT_WHOLE


def main(folder: Path) -> None:
    """Print the count of each verdict, the most that a file grew, and each folder's sizes."""
    verdicts: Counter[str] = Counter()
    growths = []
    # These are by the name of a file's folder.
    original_sizes: Counter[str] = Counter()
    compressed_sizes: Counter[str] = Counter()
    paths = [*find_images([folder]), *filter(refusal_by_name, folder.rglob("*"))]
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            try:
                data = bayesinr.compress(path, lossless=True)
            except bayesinr.ImageError as error:
                verdicts["refused"] += 1
                print(error)
                continue
            restored = Path(scratch, path.name)
            restored.write_bytes(bayesinr.decompress_file(data))
            verdict = verdict_on(path, restored)
            verdicts[verdict] += 1
            if verdict == NOT_WHOLE:
                print(f"{path}: {verdict}")
            original_size = path.stat().st_size
            growths.append(len(data) - original_size)
            original_sizes[path.parent.name] += original_size
            compressed_sizes[path.parent.name] += len(data)
    print(dict(verdicts), f"and none grew by more than {max(growths, default=0)} bytes")
    for name in sorted(original_sizes):
        print(f"{name}: {compressed_sizes[name]:,} of {original_sizes[name]:,} bytes")


if __name__ == "__main__":
    typer.run(main)
