import json
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import fannet
from fannet import InputError
from fannet.data.reading import read_table
from tests import scales
from tests.certifying.certificates.editing import PROOF, Parts, members_of, pack

ODD = [None, True, "", "x", -1, 0, 0.3, 10**400, float("nan"), [], [[]], {}, {"a": None}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda parts: parts.claim.update(format=5), "needs a later fannet"),
        (lambda parts: parts.claim.pop("format"), "gives no format"),
        (lambda parts: parts.claim.update(step=1e-9), "set of levels"),
        (lambda parts: parts.claim.update(note="x" * 2**23), "too long"),
        (lambda parts: parts.claim["settings"].update(decimal="dot"), "--decimal takes"),
        (lambda parts: parts.rows.append(parts.rows[0]), "out of order"),
        (lambda parts: parts.rows[-1].update(row=10**9), "not in the table"),
        (lambda parts: parts.rows[0].update(tolerance=16), "not one of its levels"),
        (lambda parts: parts.rows[parts.hardest]["counterexample"]["point"].pop(), "10 numbers"),
        (lambda parts: parts.proofs.update({parts.hardest: b"short"}), "ends within an entry"),
    ],
)
def test_a_wrong_shape_is_bad_input(parts, recheck, change, message):
    change(parts)
    with pytest.raises(InputError, match=message):
        recheck(parts)


def test_a_line_of_format_1_has_a_limit(honest, recheck):
    parts = Parts.read(honest[0], version=1)
    parts.rows[0].update(note="x" * 10_000)
    with pytest.raises(InputError, match=r"line 1 of rows\.jsonl is too long"):
        recheck(parts)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rows.bin", lambda old: old[:-1], "ends within a record"),
        ("index.bin", lambda old: old[:-1], "ends within a record"),
        ("index.bin", lambda old: old[: -PROOF.size], "has more than index.bin lists"),
        ("index.bin", lambda old: old + PROOF.pack(0, 12), "ends within an entry"),
        ("index.bin", lambda old: old + PROOF.pack(0, -12), "cannot hold"),
        ("index.bin", lambda old: old + PROOF.pack(0, 2**62), "cannot hold"),
        ("index.bin", lambda old: old + PROOF.pack(-1, 0), "not in the table"),
        ("index.bin", lambda old: old + PROOF.pack(12, 0), "not in the table"),
        ("index.bin", lambda old: old + old[:8] + bytes(8), "more proofs than boxes"),
        ("points.bin", lambda old: old + bytes(80), "more points than"),
        ("proofs.bin", lambda old: old[:-12], "ends within an entry"),
    ],
)
def test_members_that_do_not_fit_together(honest, tmp_path, name, change, message):
    members = members_of(honest[0])
    members[name] = change(members[name])
    with pytest.raises(InputError, match=message):
        fannet.check(pack(members, tmp_path / "changed.cert"), *honest[1:])


def test_no_odd_number_in_a_row_and_no_odd_classes_pass(honest, tmp_path):
    members, changes = members_of(honest[0]), []
    row = Parts.read(honest[0]).hardest
    for field in range(5):
        for number in (-(2**31), -2, 16, 2**31 - 1):
            rows = np.frombuffer(members["rows.bin"], "<i4").reshape(-1, 5).copy()
            rows[row, field] = number
            changes.append({"rows.bin": rows.tobytes()})
    claim = json.loads(members["claim.json"])
    for classes in [*ODD, [[], {}], claim["classes"][::-1]]:
        changes.append({"claim.json": json.dumps(claim | {"classes": classes})})
    for change in changes:
        with suppress(InputError):
            assert not fannet.check(pack(members | change, tmp_path / "odd.cert"), *honest[1:])


def test_no_value_anywhere_gives_a_traceback(tmp_path):
    path, inputs = tmp_path / "run.cert", (scales.model(), scales.frame())
    sizes = pd.DataFrame({"feature": ["a"], "noise": [30]})
    fannet.certify(*inputs, certificate=path, noise_file=sizes)
    parts = Parts.read(path, version=1)
    parts.claim["data_sha256"] = read_table(inputs[1]).digest  # as format 1 hashes a DataFrame
    assert fannet.check(parts.write(path), *inputs)
    claim, row, passed = parts.claim, parts.rows[0], set()
    for record in (claim, claim["settings"], claim["noise_sizes"]["a"], row, row["counterexample"]):
        for key, value in list(record.items()):
            for record[key] in ODD:
                with suppress(InputError):
                    if fannet.check(parts.write(path), *inputs) and record[key] != value:
                        passed.add(key)
            record[key] = value
    assert passed.isdisjoint({"step", "noise", "data_sha256", "model_sha256", "point", "level"})


def test_damaged_bytes_never_change_what_is_confirmed(honest, tmp_path):
    random, content = np.random.default_rng(0), honest[0].read_bytes()
    confirmed, path, refused = fannet.check(*honest).to_dict(), tmp_path / "damaged.cert", 0
    for at in [*random.integers(len(content), size=8), *random.integers(-900, 0, size=24)]:
        damaged = bytearray(content)
        damaged[at] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            result = fannet.check(path, *honest[1:])
            assert not result or result.to_dict() == confirmed
        except InputError:
            refused += 1
    assert refused >= 8


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_file_that_is_cut_short(honest, tmp_path, share):
    content = honest[0].read_bytes()
    (path := tmp_path / "short.cert").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"short\.cert: is not a valid certificate"):
        fannet.check(path, *honest[1:])


def test_an_archive_that_unpacks_to_far_more_is_refused_unread(parts, honest, tmp_path):
    parts.proofs = {0: bytes(12 * 10**6)}
    with pytest.raises(InputError, match="100 times its size"):
        fannet.check(parts.write(tmp_path / "big", zipfile.ZIP_DEFLATED), *honest[1:])
    parts.proofs = {}
    with pytest.raises(InputError, match="another method"):
        fannet.check(parts.write(tmp_path / "big", zipfile.ZIP_BZIP2), *honest[1:])


def test_a_certificate_cannot_name_a_file_to_write(parts, recheck, tmp_path):
    parts.claim["settings"]["save_noise"] = str(tmp_path / "written.csv")
    assert recheck(parts)
    assert not (tmp_path / "written.csv").exists()
