"""A batch that is run again finishes its work, and redoes none of it."""

import os
from pathlib import Path

import pytest
from archives import PACK, VERIFY, comes_back, save_small
from helpers import FAST, film, save

from bayesinr.archive.catalogue import CATALOGUE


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


def test_a_rerun_records_new_attributes_and_compresses_nothing(cli):
    save_small("in/a.png").chmod(0o644), cli(*PACK), Path("in/a.png").chmod(0o600)
    assert cli(*VERIFY, "--quiet").refused("mode", "--allow attributes")
    assert "1 done before" in cli(*PACK).err and os.stat("out/a.bin").st_mode & 0o777 == 0o600
    assert comes_back(cli)


def test_a_run_that_was_killed_is_finished_by_the_next(cli):
    save_small("in/a.png"), save_small("in/b.png", 200), cli(*PACK)
    path = Path("out", CATALOGUE)
    path.write_bytes(path.read_bytes()[:-150])
    assert comes_back(cli)
