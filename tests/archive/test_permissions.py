"""Modes, ACLs and extended attributes come back, and a result is as private as its source."""

import errno
import os
import stat
from pathlib import Path

import pytest
from archives import PACK, RESTORE, VERIFY, faults_of, save_small
from helpers import FAST, save
from trees import ACCESS_ACL, DEFAULT_ACL, acl, has_extended_attributes, snapshot

from bayesinr.archive import unpack
from bayesinr.archive.catalogue import CATALOGUE


@pytest.fixture
def acls(tmp_path):
    if not has_extended_attributes(tmp_path):
        pytest.skip("needs a disk with extended attributes and ACLs")


def test_an_acl_goes_with_its_mode(cli, acls):
    save_small("in/a.png").chmod(0o600), save_small("in/plain.png").chmod(0o640)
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

    os.setxattr(save_small("in/a.png"), ACCESS_ACL, acl(1234))
    monkeypatch.setattr(os, "setxattr", refuse)
    assert cli(*PACK).status == 0 and "cannot be set here" in cli(*RESTORE).err
    assert {os.stat(x).st_mode & 0o777 for x in ("out/a.bin", "back/a.png")} == {0o600}


def test_stripping_records_no_extended_attribute(cli, acls):
    os.setxattr(save_small("in/a.png"), "user.place", b"home")
    assert cli(*PACK, "--strip-metadata").status == 0
    assert "user.place" not in Path("out", CATALOGUE).read_text()
    assert "user.place" in cli(*VERIFY).err


def test_a_folder_that_is_made_private_becomes_so_in_the_archive(cli):
    save_small("in/x/a.png"), Path("in/x").chmod(0o755), Path("in").chmod(0o755), cli(*PACK)
    Path("in/x").chmod(0o700), Path("in").chmod(0o750), cli(*PACK)
    assert [os.stat(x).st_mode & 0o777 for x in ("out", "out/x")] == [0o750, 0o700]


def test_a_read_only_folder_is_writable_only_while_it_is_restored(cli, monkeypatch):
    def write_as_a_user(path, *arguments, real=unpack.write_atomically, **options):
        assert path.parent.stat().st_mode & stat.S_IWUSR  # Permissions would not stop root.
        return real(path, *arguments, **options)

    save_small("in/x/a.png"), Path("in/x").chmod(0o555), cli(*PACK)
    monkeypatch.setattr(unpack, "write_atomically", write_as_a_user)
    assert cli(*RESTORE).status == cli(*RESTORE, "--force").status == 0
    assert snapshot("back") == snapshot("in")


def test_a_disk_that_sets_no_times_is_written_to(cli, monkeypatch):
    def refuse(*given, **options):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "utime", refuse)
    assert cli("compress", save("a.png"), *FAST).status == 0 and Path("a.bin").exists()


def test_force_keeps_permissions(cli):
    Path("a.bin").touch(0o600)
    assert cli("compress", save("a.png"), "--force", *FAST).status == 0
    assert Path("a.bin").stat().st_mode & 0o777 == 0o600


def test_a_result_is_no_more_readable_than_its_source(cli):
    modes = {"": 0o750, "x": 0o700, "x/a.png": 0o600, "b.png": 0o640, "notes.txt": 0o400}
    save("in/x/a.png"), save("in/b.png"), Path("in/notes.txt").touch()
    for name, mode in modes.items():
        Path("in", name).chmod(mode)
    assert cli("compress", "-r", "in", "-o", "out", "--copy-others", *FAST).status == 0
    assert cli("decompress", "-r", "out", "-o", "back", "--copy-others").status == 0
    for name, mode in modes.items():
        paths = Path("out", name.replace(".png", ".bin")), Path("back", name)
        assert [x.stat().st_mode & 0o777 for x in paths] == [mode, mode], name
    assert Path("out", CATALOGUE).stat().st_mode & 0o777 == 0o600
    Path("open.bin").touch(0o666)
    assert cli("compress", "in/x/a.png", "-o", "open.bin", "--force", *FAST).status == 0
    assert Path("open.bin").stat().st_mode & 0o777 == 0o600


def test_an_unreadable_folder_fails_alone(cli, monkeypatch):
    def listed(path, real=Path.iterdir):
        if path == Path("in/locked"):  # Permissions would not stop root.
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    save("in/locked/a.png"), save("in/open/b.png")
    monkeypatch.setattr(Path, "iterdir", listed)
    ran = cli("compress", "-r", "in", "-o", "out", *FAST)
    assert ran.status == 1 and "locked: Permission" in ran.err and Path("out/open/b.bin").exists()
    assert faults_of(cli, "-r", "out", "--against", "in", "--allow", "lossy,other-files") == {
        "locked"
    }
