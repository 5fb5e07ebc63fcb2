"""The manual's `sh` and `python` examples run, page by page, in order."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import ROOT, deep, photo, save, save_several
from instruments import save_dicom, save_nifti, scene

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(cli, page):
    save("image.png", photo(32, 48))
    save("photo.jpg", photo(32, 48))
    save_several("photos", 2, 24, 24)
    stack = np.moveaxis(deep(6), 2, 0).reshape(3, 2, 40, 48)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    if page.name == "labs.md":
        Path("scanner").mkdir()
        save_dicom("scanner/1.2.840.10008.77", scene((40, 48), "<i2"))
        save_nifti("scanner/brain.nii.gz", scene((3, 40, 48), "<i2"))
        Path("scanner/protocol.txt").write_text("T1")
    for language, code in examples(page):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "bayesinr"
            if "|" in arguments:
                path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
                command = ["bash", "-o", "pipefail", "-c", line]
                subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
            else:  # The last --minutes counts.
                ran = cli(*arguments, *["--minutes", 0.001] * (arguments[0] == "fit-prior"))
                assert ran.status == 0, (line, ran.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
