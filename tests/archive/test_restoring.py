"""A tree comes back as it was, and `verify` passes only an archive that can stand alone."""

import errno
import json
import os
import random
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from helpers import PINNED, film, photo, quick, save
from PIL import Image
from trees import ACCESS_ACL, DEFAULT_ACL, acl, dicom, has_extended_attributes, snapshot

from bayesinr.archive import catalogue, names, unpack, verify
from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.archive.records import checked_line

RELEASE_3 = Path(__file__).parent / "release-3"  # Release 3 wrote this archive. Never change it.
FAST = ("--effort", "fast")
PACK = ("compress", "-r", "in", "-o", "out", "--lossless", "--copy-others", *FAST)
VERIFY = ("verify", "-r", "out", "--against", "in")
RESTORE = ("decompress", "-r", "out", "-o", "back", "--copy-others")


def small(path, top=100, **options):
    return save(path, photo(12, 12, top), **options)


def comes_back(cli):
    for command in (PACK, VERIFY, RESTORE):
        ran = cli(*command)
        assert ran.status == 0, (command, ran.err)
    assert snapshot("back") == snapshot("in")
    return True


@pytest.fixture
def acls(tmp_path):
    if not has_extended_attributes(tmp_path):
        pytest.skip("needs a disk with extended attributes and ACLs")


def test_names_are_not_guessed(cli):
    Path("in").mkdir()
    for name in ("Dr. Smith chest CT", "2.25.102938475612", "2.25.1", "README", "readme"):
        Path("in", name).write_bytes(dicom(random.Random(name)))
    Path("in/.bayesinr-notes").write_text("mine")
    small("in/a.png"), small("in/A.png", 200)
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


@pytest.mark.parametrize("added", ["a.jpg", "a.bin"])
def test_adding_to_an_archive_renames_nothing(cli, added):
    small("in/a.png")
    assert cli(*PACK).status == 0
    before = Path("out/a.bin").read_bytes()
    small("in/a.jpg", 200) if added == "a.jpg" else shutil.copy("out/a.bin", "in")
    assert comes_back(cli) and Path("out/a.bin").read_bytes() == before


def test_an_earlier_compressed_file_beside_its_image_is_one_more_file(cli):
    assert cli("compress", small("in/a.png"), "--lossless", *FAST).status == 0
    assert comes_back(cli)


def test_an_archive_inside_an_archive_keeps_its_prior_and_its_catalogue(cli):
    small("photos/a.png")
    prior = ("--prior", PINNED / "user.safetensors")
    for place in ("in", "in/nested"):
        assert cli("compress", "photos", "-o", place, *prior, *FAST).status == 0
    assert comes_back(cli)
    assert cli("verify", "-r", "back", "--quiet").status == 0


def test_a_folder_with_the_catalogues_name_is_refused(cli):
    small(f"in/{CATALOGUE}/a.png")
    ran = cli(*PACK)
    assert ran.status == 1 and "rename the folder" in ran.err and cli(*VERIFY).status == 1


def test_a_part_of_an_archive_follows_the_catalogue_above(cli):
    small("in/x/a.PNG").chmod(0o600)
    cli(*PACK)
    assert cli("verify", "out/x", "--against", "in/x").status == 0
    assert cli("decompress", "out/x", "-o", "back").status == 0
    assert snapshot("back") == snapshot("in/x")
    small("in/x/a.PNG", 200)
    assert cli("compress", "in/x", "-o", "out/x", "--lossless", "--force", *FAST).status == 0
    assert cli(*VERIFY).status == cli("verify", "out/x").status == 0


def test_a_catalogue_that_cannot_be_written_is_an_error(cli, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    small("in/a.png")
    with monkeypatch.context() as patch:
        patch.setattr(catalogue.Catalogue, "_append", full)
        ran = cli(*PACK)
    assert ran.status == 1 and CATALOGUE in ran.err and "No space" in ran.err
    assert comes_back(cli)


def test_an_acl_goes_with_its_mode(cli, acls):
    small("in/a.png").chmod(0o600), small("in/plain.png").chmod(0o640)
    os.setxattr("in/a.png", ACCESS_ACL, acl(1234))
    for folder in ("out", "back"):  # A new file there would inherit a reader.
        os.mkdir(folder), os.setxattr(folder, DEFAULT_ACL, acl(4321, group_may=4))
    assert (
        cli(*PACK).status == cli(*RESTORE).status == cli("compress", "in/a.png", *FAST).status == 0
    )
    for path in ("out/a.bin", "back/a.png", "in/a.bin"):
        assert os.getxattr(path, ACCESS_ACL) == os.getxattr("in/a.png", ACCESS_ACL)
    assert not os.listxattr("out/plain.bin") and not os.listxattr("back/plain.png")
    assert stat.S_IMODE(os.stat(f"out/{CATALOGUE}").st_mode) == 0o600


def test_a_disk_without_acls_gives_the_group_nothing(cli, acls, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    os.setxattr(small("in/a.png"), ACCESS_ACL, acl(1234))
    monkeypatch.setattr(os, "setxattr", refuse)
    assert cli(*PACK).status == 0 and "cannot be set here" in cli(*RESTORE).err
    assert {os.stat(x).st_mode & 0o777 for x in ("out/a.bin", "back/a.png")} == {0o600}


def test_stripping_records_no_extended_attribute(cli, acls):
    os.setxattr(small("in/a.png"), "user.place", b"home")
    assert cli(*PACK, "--strip-metadata").status == 0
    assert "user.place" not in Path("out", CATALOGUE).read_text()
    assert "user.place" in cli(*VERIFY).err


@pytest.mark.parametrize("link", ["a.png", "notes.txt", "x", "a.bin"])
def test_force_never_writes_through_a_link(cli, link):
    small("in/a.png"), small("in/x/b.png"), Path("in/notes.txt").write_text("notes")
    Path("outside").mkdir(), Path("outside/file").write_text("mine")
    before, is_packing = snapshot("outside"), link == "a.bin"
    assert cli(*PACK).status == 0
    place = Path("out" if is_packing else "back", link)
    place.parent.mkdir(exist_ok=True), place.unlink(missing_ok=True)
    place.symlink_to("../outside" if link == "x" else "../outside/file")
    ran = cli(*(PACK if is_packing else RESTORE), "--force")
    assert snapshot("outside") == before
    assert ran.status == place.is_symlink() == (link == "x")


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "../outside/planted"},
        {"name": "/planted"},
        {"name": "link/planted"},
        {"stored": {"name": "../secret", "as": "copy", "sha256": "", "options": "", "losses": []}},
        {"mode": "rwx"},
    ],
    ids=str,
)
def test_a_strangers_catalogue_reaches_nothing_outside(cli, fields):
    Path("in").mkdir(), Path("outside").mkdir(), Path("in/planted").write_text("planted")
    Path("in/link").symlink_to("../outside")
    cli(*PACK)
    Path("out/link").mkdir(), shutil.copy("out/planted", "out/link")
    *lines, closing = Path("out", CATALOGUE).read_bytes().splitlines(keepends=True)
    record = next(x for x in map(json.loads, lines) if x["name"] == "planted")
    del record["crc32"]
    Path("out", CATALOGUE).write_bytes(b"".join([*lines, checked_line(record | fields), closing]))
    ran = cli(*RESTORE, "--force")
    assert not os.listdir("outside") and not os.path.exists("/planted")
    assert "damaged" in ran.err or "gets a new one" in ran.err


def test_a_disk_that_folds_case_loses_no_file(cli, monkeypatch):
    small("in/a.png"), small("in/A.png", 200)
    Path("in/README").write_text("1"), Path("in/readme").write_text("2")
    monkeypatch.setattr(names, "disk_folds_names", lambda folder: True)
    assert cli(*PACK).status == cli(*VERIFY).status == 0 and "new one" in cli(*RESTORE).err
    assert len({x.lower() for x in os.listdir("out")}) == 5
    assert len({x.lower() for x in os.listdir("back")}) == 4


def test_an_archive_of_release_3_restores_and_can_be_added_to(cli):
    (
        shutil.copytree(RELEASE_3 / "archive", "out"),
        shutil.copytree(RELEASE_3 / "originals", "in"),
    )
    assert cli("decompress", "-r", "out", "-o", "old", "--copy-others").status == 0
    Path("old/x/Dr").rename("old/x/Dr. Smith chest CT")  # Release 3 did not keep that name.
    before, after = ({k: v.get("content") for k, v in snapshot(x).items()} for x in ("in", "old"))
    assert before == after
    assert "would come back as Dr " in cli(*VERIFY).err
    stored = {x: x.read_bytes() for x in Path("out").rglob("*.bin")}
    small("in/a.bmp"), small("in/x/b.jpg")
    assert comes_back(cli) and all(x.read_bytes() == data for x, data in stored.items())


def test_an_archive_inside_its_originals_fails(cli):
    small("photos/a.png")
    assert cli("compress", "photos", "-o", "photos/archive", "--lossless").status == 0
    Path("elsewhere").symlink_to("photos/archive")
    for archive in ("photos/archive", "elsewhere"):
        ran = cli("verify", "-r", archive, "--against", "photos", "--quiet")
        assert ran.refused("inside the originals")


@pytest.mark.parametrize("place", ["above", "data", "named", "link"])
def test_an_archive_that_needs_a_prior_from_outside_fails(cli, data_folder, place):
    small("in/a.png")
    cli("compress", "in", "-o", "out", "--prior", PINNED / "user.safetensors", "--psnr", 20, *FAST)
    (inside,) = Path("out").glob("*.safetensors")
    outside = shutil.copy(inside, data_folder if place == "data" else ".")
    command = (*VERIFY, "--allow", "lossy", "--quiet", *["--prior", outside] * (place == "named"))
    assert cli(*command).status == 0
    inside.unlink()
    if place == "link":
        inside.symlink_to(Path(outside).absolute())
    assert cli(*command).refused("a.bin", "outside the archive")
    assert cli("verify", "out").status == 0


def test_an_archive_that_needs_a_reference_from_outside_fails(cli):
    first, second = film(2)
    cli("compress", save("key.png", first), *FAST)
    cli("compress", save("in/a.png", second).parent, "-o", "out", "--reference", "key.bin", *FAST)
    assert cli(*VERIFY, "--allow", "lossy", "--quiet").refused("key.bin", "outside the archive")
    shutil.copy("key.bin", "out")
    assert cli(*VERIFY, "--allow", "lossy").status == 0


@pytest.mark.parametrize("other", ["day/other", "far/from/here"])
def test_force_keeps_a_reference_that_another_folder_needs(cli, other):
    first, second = film(2)
    cli("compress", save("key.png", first), "-o", "day/keys/key.bin", *FAST)
    reference = ("--reference", "day/keys/key.bin")
    cli("compress", save("a.png", second), "-o", f"{other}/a.bin", *reference, *FAST)
    if other == "day/other":  # Release 3 left no note of such a folder.
        Path("day/keys/.bayesinr-dependents").unlink()
    assert "keeps" in cli("compress", "a.png", "-o", "day/keys/key.bin", "--force", *FAST).err
    assert cli("verify", f"{other}/a.bin", *reference).status == 0


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (("--bytes", 30), "lossy"),
        (("--max-error", 3), "bounded"),
        (("--max-error", 3, "--strip-metadata"), "bounded"),
    ],
)
def test_moved_samples_are_a_loss(cli, options, kind):
    assert cli("compress", save("in/a.png").parent, "-o", "out", *options, *FAST).status == 0
    (row,) = cli(*VERIFY, "--json").rows
    assert not row["ok"] and row["loss_kinds"] == [kind]
    assert cli(*VERIFY, "--allow", *{"lossy", "bounded"} - {kind}).status == 1
    assert cli(*VERIFY, "--allow", kind).status == 0


@pytest.mark.parametrize("options", [("--quality", 50), ("--max-error", 3)])
@pytest.mark.parametrize(
    "named", [("-r", "out", "--against", "in"), ("out/a.bin", "--against", "in")]
)
def test_an_original_that_changed_a_little_fails(cli, options, named):
    cli("compress", save("in/a.png").parent, "-o", "out", *options, *FAST)
    pixels = np.array(Image.open("in/a.png"))
    pixels[0, 0, 0] ^= 1
    save("in/a.png", pixels)
    ran = cli("verify", *named, "--allow", "lossy,bounded,attributes", "--quiet")
    assert ran.refused("not made from in/a.png")


@pytest.mark.parametrize("change", ["rewritten", "added"])
def test_an_original_that_changes_during_the_run_fails(cli, monkeypatch, change):
    def compare_then_change(*arguments, real=verify.match_decoded):
        match, before = real(*arguments), os.stat("in/a.png")
        small("in/a.png" if change == "rewritten" else "in/x/new.png", 200)
        os.utime("in/a.png", ns=(before.st_atime_ns, before.st_mtime_ns))
        return match

    small("in/a.png"), Path("in/x").mkdir(), cli(*PACK)
    monkeypatch.setattr(verify, "match_decoded", compare_then_change)
    ran = cli(*VERIFY)
    assert ran.status == 1 and "changed during this run" in ran.err
    assert ("new.png" in ran.err) == (change == "added")


@pytest.mark.parametrize("harm", ["deleted", "damaged", "swapped", "folder", "line", "cut", "less"])
def test_with_no_originals_the_catalogue_is_checked(cli, harm):
    small("in/a.png"), small("in/x/b.png", 200), Path("in/notes.txt").write_text("notes")
    assert cli(*PACK).status == cli("verify", "-r", "out").status == 0
    path, lines = Path("out", CATALOGUE), Path("out", CATALOGUE).read_bytes()
    blamed = {
        "damaged": "notes.txt",
        "folder": "b.bin",
        "line": CATALOGUE,
        "cut": CATALOGUE,
        "less": CATALOGUE,
    }
    if harm == "deleted":
        Path("out/a.bin").unlink()
    elif harm == "damaged":
        Path("out/notes.txt").write_text("nodes")
    elif harm == "swapped":
        shutil.copy("out/x/b.bin", "out/a.bin")
    elif harm == "folder":
        shutil.rmtree("out/x")
    elif harm == "line":
        path.write_bytes(lines.replace(b"a.png", b"e.png"))
    elif harm == "less":
        path.write_bytes(b"".join(x for x in lines.splitlines(True) if b"notes.txt" not in x))
    else:
        path.write_bytes(b"".join(lines.splitlines(keepends=True)[:3]))
    assert cli("verify", "-r", "out", "--quiet").refused(blamed.get(harm, "a.bin"))
    assert cli(*RESTORE, "--quiet").refused(blamed.get(harm, "a.bin"))
    assert cli("forget", "out").status == 0
    assert cli("verify", "-r", "out").status == (harm in ("damaged", "swapped"))


def test_a_rerun_records_new_attributes_and_compresses_nothing(cli):
    small("in/a.png").chmod(0o644), cli(*PACK), Path("in/a.png").chmod(0o600)
    assert cli(*VERIFY, "--quiet").refused("mode", "--allow attributes")
    assert "1 done before" in cli(*PACK).err and os.stat("out/a.bin").st_mode & 0o777 == 0o600
    assert comes_back(cli)


def test_a_run_that_was_killed_is_finished_by_the_next(cli):
    small("in/a.png"), small("in/b.png", 200), cli(*PACK)
    path = Path("out", CATALOGUE)
    path.write_bytes(path.read_bytes()[:-150])
    assert comes_back(cli)


def test_an_archive_may_hold_more_than_its_originals(cli):
    small("in/a.png"), cli(*PACK), Path("in/a.png").unlink(), small("in/a.jpg", 200)
    assert cli(*PACK).status == cli(*VERIFY).status == cli(*RESTORE).status == 0
    assert sorted(os.listdir("back")) == ["a.jpg", "a.png"]


def test_a_restore_leaves_a_folder_of_other_things_as_it_is(cli):
    small("in/a.png"), Path("in").chmod(0o777), cli(*PACK)
    Path("back").mkdir(0o700), Path("back/mine").touch()
    assert cli(*RESTORE).status == 0 and os.stat("back").st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["raw.cr3", ".hidden.jpg", "cut.jpg", "earlier.bin"])
def test_an_image_that_cannot_be_stripped_is_not_copied(cli, name):
    jpeg = save("a.jpg").read_bytes()
    small("in/a.png"), Path("in/notes.txt").touch()
    contents = {"cut.jpg": jpeg[:700], "earlier.bin": quick("a.jpg", lossless=True)}
    Path("in", name).write_bytes(contents.get(name, jpeg))
    ran = cli("compress", "in", "-o", "out", "--strip-metadata", "--copy-others", "--quiet", *FAST)
    assert ran.refused(name, "cannot strip")
    assert sorted(os.listdir("out")) == [CATALOGUE, "a.bin", "notes.txt"]


@pytest.mark.parametrize("named", [("in", "out"), ("in/a.jpg", "a.bin")])
def test_a_jpeg_that_is_kept_without_its_place_lacks_only_that(cli, named):
    source, result = named
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (1.0, 2.0, 3.0)
    save("in/a.jpg", photo(200, 200), quality=10, exif=exif)
    assert cli("compress", source, "-o", result, "--quality", 95, *FAST).status == 0
    (row,) = cli("verify", result, "--against", source, "--json").rows
    assert row["loss_kinds"] == ["private"] and row["psnr"] is None


def test_a_folder_that_is_made_private_becomes_so_in_the_archive(cli):
    small("in/x/a.png"), Path("in/x").chmod(0o755), Path("in").chmod(0o755), cli(*PACK)
    Path("in/x").chmod(0o700), Path("in").chmod(0o750), cli(*PACK)
    assert [os.stat(x).st_mode & 0o777 for x in ("out", "out/x")] == [0o750, 0o700]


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


def test_a_read_only_folder_is_writable_only_while_it_is_restored(cli, monkeypatch):
    def write_as_a_user(path, *arguments, real=unpack.write_atomically, **options):
        assert path.parent.stat().st_mode & stat.S_IWUSR  # Permissions would not stop root.
        return real(path, *arguments, **options)

    small("in/x/a.png"), Path("in/x").chmod(0o555), cli(*PACK)
    monkeypatch.setattr(unpack, "write_atomically", write_as_a_user)
    assert cli(*RESTORE).status == cli(*RESTORE, "--force").status == 0
    assert snapshot("back") == snapshot("in")


def test_a_catalogue_that_only_links_out_of_the_archive_fails(cli):
    small("in/a.png"), cli(*PACK)
    Path("out", CATALOGUE).rename("moved"), Path("out", CATALOGUE).symlink_to("../moved")
    assert cli(*VERIFY, "--quiet").refused(CATALOGUE, "leads out")


def test_a_link_is_forgotten_by_its_place(cli):
    small("in/a.png"), Path("in/link").symlink_to("a.png"), Path("in/kept").symlink_to("a.png")
    cli(*PACK)
    assert cli("forget", "out/nothing").refused("no catalogue lists it")
    assert cli("forget", "out/link").status == cli(*RESTORE).status == 0
    assert sorted(os.listdir("back")) == ["a.png", "kept"]


def test_a_stray_file_that_wants_an_originals_name_is_a_fault(cli):
    Path("scan").write_bytes(dicom(random.Random(0))), Path("in").mkdir(), Path("in/scan").touch()
    cli(*PACK), cli("compress", "scan", "-o", "out/", "--lossless")
    assert cli(*VERIFY, "--quiet").refused("scan.bin", "would come back as scan.2")
