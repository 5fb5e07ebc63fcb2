"""A damaged file or prior is refused by name, and never gives a wrong picture."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.numpy
from fuzzing import fuzz_coefficients, fuzz_file, fuzz_jpeg, fuzz_lanes, fuzz_prior
from helpers import PINNED, photo, quick
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesinr
from bayesinr.bitstream import reader, writer
from bayesinr.bitstream.container import Section
from bayesinr.codecs.loading import as_prior
from bayesinr.priors.prior import prior_bytes
from bayesinr.priors.store import PriorFile


@pytest.fixture(scope="module")
def data():
    return quick(photo(20, 20), bytes=60)


def repacked(data, **changes):
    whole = reader.unpack(data, 10**6)
    return writer.pack(replace(whole, **changes), bayesinr.load_prior().hash)


def test_every_flipped_bit_cut_and_addition_is_refused(data):
    flipped = [
        data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
        for at in range(len(data))
        for bit in range(8)
    ]
    for damaged in [*flipped, *(data[:n] for n in range(len(data))), data + b"\0", data * 2]:
        with pytest.raises((bayesinr.FormatError, bayesinr.PriorError)):
            bayesinr.decompress(damaged)


def test_the_message_names_the_file_and_the_cause(cli, data):
    cases = {
        "checksum": data[:-9],
        "empty": b"",
        "newer": data[:2] + b"\xa0" + data[3:],
        "left over": repacked(data, payload=reader.unpack(data, 10**6).payload + bytes(9)),
        "does not fit": repacked(data, width=9000, height=9000),
        "--max-pixels": repacked(data, width=60000, height=60000),
        "newer release": repacked(data, sections={99: b"new"}),
    }
    for cause, content in cases.items():
        Path("a.bin").write_bytes(content)
        assert cli("decompress", "a.bin").refused("a.bin", cause)
    assert not Path("a.decoded.png").exists()


@pytest.mark.parametrize(("kind", "start"), [(Section.ALPHA, b"\0"), (Section.PROFILE, b"")])
def test_a_section_may_not_inflate_past_its_limit(data, kind, start):
    bomb = start + zlib.compress(bytes(2**23), wbits=-15)
    with pytest.raises(bayesinr.FormatError, match="inflates past"):
        bayesinr.decompress(repacked(data, sections={kind: bomb}))


def test_the_wrong_prior_never_gives_a_picture():
    data, real = (PINNED / "small-user.bin").read_bytes(), as_prior(PINNED / "user.safetensors")
    with pytest.raises(bayesinr.PriorError, match=real.id):
        bayesinr.decompress(data, prior="siren")
    with pytest.raises(bayesinr.FormatError, match="checksum"):
        bayesinr.decompress(data, prior=replace(real, hash=real.hash[:2] + bytes(30)))


def test_a_file_of_a_shipped_prior_opens_whichever_is_passed(data):
    for prior in ("photo", "photo1", "siren", PINNED / "user.safetensors"):
        assert bayesinr.decompress(data, prior=prior) == bayesinr.decompress(data)


def from_a_later_release(table, **changes):
    prior = bayesinr.load_prior("photo1")  # It has no checksum to mend.
    entry = json.loads(json.dumps(prior.entry))
    (entry["config"][table] if table else entry["config"]).update(changes)
    data = safetensors.numpy.save(prior.tensors, {"bayesinr": json.dumps(entry | {"note": 1})})
    return as_prior(PriorFile("later", data))


@pytest.mark.parametrize("table", ["", "fit", "posterior"])
def test_a_new_training_key_does_not_damage_a_prior(table):
    prior = from_a_later_release(table, new_key=1)
    assert bayesinr.decompress(quick(photo(), prior=prior), prior=prior).size == (64, 48)
    assert prior.config == bayesinr.load_prior("photo1").config


@pytest.mark.parametrize(("table", "changes"), [("", {"kind": "new"}), ("network", {"new": 1})])
def test_a_new_kind_or_network_is_from_a_newer_release(table, changes):
    with pytest.raises(bayesinr.PriorError, match="later.*newer release.*'new'"):
        from_a_later_release(table, **changes)


@pytest.mark.parametrize("change", [lambda x: x[1:], lambda x: x * float("nan"), lambda x: x * 0])
def test_a_damaged_tensor_is_named(change):
    prior = bayesinr.load_prior()
    tensors = prior.tensors | {"prior_std": change(prior.tensors["prior_std"])}
    with pytest.raises(bayesinr.PriorError, match="mine.*prior_std"):
        as_prior(PriorFile("mine", prior_bytes(prior.config, prior.history, tensors)))


@pytest.mark.parametrize("fuzz", [fuzz_file, fuzz_prior, fuzz_jpeg, fuzz_coefficients, fuzz_lanes])
def test_nonsense_gives_a_result_or_one_of_our_errors(fuzz):
    outcomes = set()

    @settings(max_examples=200)
    @given(st.randoms(use_true_random=True))
    def run(random):
        outcomes.add(fuzz(random))

    run()
    assert outcomes == {False, True}


def test_a_lossy_payload_under_an_exact_prior_is_damage(data):
    under_exact = writer.pack(reader.unpack(data, 10**6), bayesinr.load_prior("exact").hash)
    with pytest.raises(bayesinr.FormatError, match="prior's kind"):
        bayesinr.decompress(under_exact)
