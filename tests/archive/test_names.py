"""Every original keeps its name, whatever else is in its folder."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from archives import PACK, RESTORE, VERIFY, comes_back, save_small
from helpers import FAST, PINNED, save
from trees import dicom

from bayesinr.archive import names
from bayesinr.archive.catalogue import CATALOGUE


@pytest.mark.slow
def test_names_are_not_guessed(cli):
    Path("in").mkdir()
    for name in ("Dr. Smith chest CT", "2.25.102938475612", "2.25.1", "README", "readme"):
        Path("in", name).write_bytes(dicom(random.Random(name)))
    Path("in/.bayesinr-notes").write_text("mine")
    save_small("in/a.png"), save_small("in/A.png", 200)
    assert comes_back(cli)
    assert cli("decompress", "out/Dr. Smith chest CT.bin", "-o", "alone/").status == 0
    assert os.listdir("alone") == ["Dr. Smith chest CT"]


@pytest.mark.parametrize("options", [(), ("--lossless",), ("--max-error", 2)])
@pytest.mark.parametrize("is_a_whole_tiff", [True, False])
def test_a_dicom_whose_preamble_is_a_tiffs_comes_back(cli, options, is_a_whole_tiff):
    data = bytearray(save("a.tif", np.zeros((24, 24, 3), "u1")).read_bytes())
    if is_a_whole_tiff:  # Its directory moves to the end, and its samples lie over the DICOM's.
        data += data[8:128] + data[128:140]
        data[4:8] = (len(data) - 132).to_bytes(4, "little")
    data[128:140] = dicom(random.Random(0))[128:140]
    Path("a.dcm").write_bytes(data)
    assert (
        cli("compress", "a.dcm", *options, *FAST).status == cli("decompress", "a.bin").status == 0
    )
    assert Path("a.decoded.dcm").read_bytes() == data


@pytest.mark.slow
@pytest.mark.parametrize("added", ["a.jpg", "a.bin"])
def test_adding_to_an_archive_renames_nothing(cli, added):
    save_small("in/a.png")
    assert cli(*PACK).status == 0
    before = Path("out/a.bin").read_bytes()
    save_small("in/a.jpg", 200) if added == "a.jpg" else shutil.copy("out/a.bin", "in")
    assert comes_back(cli) and Path("out/a.bin").read_bytes() == before


def test_an_earlier_compressed_file_beside_its_image_is_one_more_file(cli):
    assert cli("compress", save_small("in/a.png"), "--lossless", *FAST).status == 0
    assert comes_back(cli)


def test_an_archive_inside_an_archive_keeps_its_prior_and_its_catalogue(cli):
    save_small("photos/a.png")
    prior = ("--prior", PINNED / "user.safetensors")
    for place in ("in", "in/nested"):
        assert cli("compress", "photos", "-o", place, *prior, *FAST).status == 0
    assert comes_back(cli)
    assert cli("verify", "-r", "back", "--quiet").status == 0


def test_a_folder_with_the_catalogues_name_is_refused(cli):
    save_small(f"in/{CATALOGUE}/a.png")
    ran = cli(*PACK)
    assert ran.status == 1 and "rename the folder" in ran.err and cli(*VERIFY).status == 1


def test_a_disk_that_folds_case_loses_no_file(cli, monkeypatch):
    save_small("in/a.png"), save_small("in/A.png", 200)
    Path("in/README").write_text("1"), Path("in/readme").write_text("2")
    monkeypatch.setattr(names, "disk_folds_names", lambda folder: True)
    assert cli(*PACK).status == cli(*VERIFY).status == 0 and "new one" in cli(*RESTORE).err
    assert len({x.lower() for x in os.listdir("out")}) == 5
    assert len({x.lower() for x in os.listdir("back")}) == 4


@pytest.mark.slow
def test_a_lossy_picture_keeps_all_of_its_name_that_is_no_extension(cli):
    for name in ("scan.001", "scan.002", "2.25.1", "ct.head", "a.b.bmp"):
        save(Path("in", name), format="BMP")
    assert (
        cli("compress", "in", "-o", "out", "--bytes", 200, *FAST).status
        == cli(*RESTORE).status
        == 0
    )
    expected = ["2.25.1.png", "a.b.png", "ct.head.png", "scan.001.png", "scan.002.png"]
    assert sorted(os.listdir("back")) == expected


def test_a_stray_file_that_wants_an_originals_name_is_a_fault(cli):
    Path("scan").write_bytes(dicom(random.Random(0))), Path("in").mkdir(), Path("in/scan").touch()
    cli(*PACK), cli("compress", "scan", "-o", "out/", "--lossless")
    assert cli(*VERIFY, "--quiet").refused("scan.bin", "would come back as scan.2")
