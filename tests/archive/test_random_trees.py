"""Whenever `verify` exits with 0, the originals can be deleted and come back as they were.

`BAYESINR_RANDOM_TREES` sets how many trees are tried.
"""

import os
import random
import shutil
from pathlib import Path

import pytest
from trees import (
    add_random_entry,
    everything_in,
    has_extended_attributes,
    random_content,
    random_tree,
    set_random_attributes,
    snapshot,
)

from bayesinr.archive.catalogue import CATALOGUE
from bayesinr.io import runner
from bayesinr.runtime.isolation import Isolated

TREES = int(os.environ.get("BAYESINR_RANDOM_TREES", 120))
GROUP = 20
PACK = ("compress", "-r", "in", "-o", "out", "--lossless", "--copy-others", "--effort", "fast")
VERIFY = ("verify", "-r", "out", "--against", "in")


class InThisProcess(Isolated):
    """Starting a child for each small tree would take most of the time."""

    def __call__(self, function, *arguments, **options):
        return function(*arguments, **options)


def a_file_in(rng, top):
    files = [x for x in sorted(everything_in(top)) if x.is_file() and not x.is_symlink()]
    return rng.choice(files) if files else None


def overwrite_unseen(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def meddle(rng, cli):
    """Do one of the things that may happen to originals or to an archive after a run."""
    original, stored, other = a_file_in(rng, "in"), a_file_in(rng, "out"), a_file_in(rng, "out")
    action = rng.randrange(11)
    if action == 0:
        add_random_entry(rng, "in")
    elif action == 1:
        set_random_attributes(rng, rng.choice([Path("in"), *sorted(everything_in("in"))]))
    elif action == 2 and original:
        overwrite_unseen(original, random_content(rng))
    elif action == 3 and original:  # A hard link becomes a file of its own.
        before = original.parent.stat()
        shutil.copy2(original, "apart")
        os.replace("apart", original)
        os.utime(original.parent, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == 4 and stored:
        stored.unlink()
    elif action == 5 and stored:
        data = bytearray(stored.read_bytes() or b"\0")
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        overwrite_unseen(stored, data)
    elif action == 6 and stored:
        overwrite_unseen(stored, other.read_bytes())
    elif action == 7 and stored:
        overwrite_unseen(stored, stored.read_bytes()[: rng.randint(0, stored.stat().st_size)])
    elif action == 8 and stored and original:
        stored.unlink()
        stored.symlink_to(original.absolute())
    elif action == 9:  # An archive comes back from a disk that keeps only names and bytes.
        for path in everything_in("out"):
            if not path.is_symlink():
                path.chmod(0o755)
                os.utime(path)
    elif action == 10:
        add_random_entry(rng, "in")
        cli(*PACK)


def try_tree(seed, cli):
    """Return whether `verify` passed the tree. A tree that nobody meddled with has to pass."""
    rng = random.Random(seed)
    random_tree(rng, "in")
    cli(*PACK)
    ran = cli(*VERIFY)
    assert ran.status == 0, (seed, ran.err)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        meddle(rng, cli)
    if rng.random() < 0.3:
        cli(*PACK, *rng.choice([(), ("--force",)]))
    verified = cli(*VERIFY)
    if verified.status:
        return False
    before = snapshot("in")
    shutil.rmtree("in")
    if Path("out", CATALOGUE).exists():
        assert cli("verify", "-r", "out").status == 0, seed
    ran = cli("decompress", "-r", "out", "-o", "back", "--copy-others")
    assert ran.status == 0, (seed, ran.err)
    after = snapshot("back")
    if not Path("out", CATALOGUE).exists():  # Then `verify` says that it did not judge the top.
        assert "own attributes" in verified.err
        del before[b"."], after[b"."]
    assert after == before, seed
    return True


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, TREES, GROUP))
def test_a_tree_that_verifies_comes_back_as_it_was(cli, tmp_path, monkeypatch, first_seed):
    if not has_extended_attributes(tmp_path):
        pytest.skip("needs a disk with extended attributes and ACLs")
    monkeypatch.setattr(runner, "Isolated", InThisProcess)
    passed = 0
    for seed in range(first_seed, first_seed + GROUP):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        passed += try_tree(seed, cli)
    assert 0 < passed < GROUP
