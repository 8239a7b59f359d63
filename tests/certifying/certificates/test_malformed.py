import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import fannet
from fannet import InputError
from tests import scales
from tests.certifying.certificates.editing import Parts

ODD = [None, True, "", "x", -1, 0, 0.3, 10**400, float("nan"), [], [[]], {}, {"a": None}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda parts: parts.claim.update(format=2), "needs a later fannet"),
        (lambda parts: parts.claim.pop("format"), "gives no format"),
        (lambda parts: parts.claim.update(step=1e-9), "set of levels"),
        (lambda parts: parts.claim.update(note="x" * 2**23), "too long"),
        (lambda parts: parts.claim["settings"].update(decimal="dot"), "--decimal takes"),
        (lambda parts: parts.rows.append(parts.rows[0]), "out of order"),
        (lambda parts: parts.rows[-1].update(row=10**9), "not in the table"),
        (lambda parts: parts.rows[0].update(tolerance=16), "not one of its levels"),
        (lambda parts: parts.rows[0].update(note="x" * 10_000), "line 1 of rows.jsonl is too long"),
        (lambda parts: parts.rows[parts.hardest]["counterexample"]["point"].pop(), "10 numbers"),
        (lambda parts: parts.proofs.update({parts.hardest: b"short"}), "ends within an entry"),
    ],
)
def test_a_wrong_shape_is_bad_input(parts, recheck, change, message):
    change(parts)
    with pytest.raises(InputError, match=message):
        recheck(parts)


def test_no_value_anywhere_gives_a_traceback(tmp_path):
    path, inputs = tmp_path / "run.cert", (scales.model(), scales.frame())
    sizes = pd.DataFrame({"feature": ["a"], "noise": [30]})
    fannet.certify(*inputs, certificate=path, noise_file=sizes)
    parts = Parts.read(path)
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
