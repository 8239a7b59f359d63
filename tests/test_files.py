import os
import stat

import pytest

import fannet
from fannet.data.writing import write_table
from fannet.files import replacing, write_file
from tests import scales

pytestmark = pytest.mark.skipif(os.name != "posix", reason="file modes")


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("public", "before", "after"),
    [
        (False, None, 0o600),
        (False, 0o644, 0o600),
        (False, 0o400, 0o400),
        (True, None, 0o644),
        (True, 0o666, 0o644),
        (True, 0o640, 0o640),
        (True, 0o400, 0o400),
    ],
)
def test_a_mode_is_never_widened_even_while_writing(tmp_path, public, before, after):
    path = tmp_path / "out"
    if before is not None:
        path.touch()
        path.chmod(before)
    with replacing(path, public=public) as scratch:
        assert mode(scratch) == after | 0o600
        scratch.write_text("new")
    assert (mode(path), path.read_text()) == (after, "new")


def test_a_rerun_gives_no_other_group_access(tmp_path):
    path = tmp_path / "report"
    path.touch(0o640)
    groups = {1, 2} if os.geteuid() == 0 else set(os.getgroups())
    others = groups - {path.stat().st_gid}
    if not others:
        pytest.skip("this user has one group")
    os.chown(path, -1, min(others))
    write_file(path, "new", public=True)
    assert (mode(path), path.stat().st_gid) == (0o640, min(others))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_tables_are_private_whichever_library_writes_them(tmp_path, suffix):
    write_table(tmp_path / f"rows.{suffix}", ["age"], [[61]])
    assert mode(tmp_path / f"rows.{suffix}") == 0o600


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fannet.InputError, match="is a device or a pipe"):
        write_file(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


def test_of_an_audit_only_the_totals_are_for_others_until_their_owner_says_not(tmp_path):
    def readable_by_others():
        inputs = scales.model(), scales.frame()
        fannet.write_report(fannet.audit(*inputs, certificate=tmp_path / "run.cert"), tmp_path)
        fannet.export(*inputs, row=0, level=1, format="smt2", out=tmp_path / "row.smt2")
        return sorted(path.name for path in tmp_path.iterdir() if mode(path) != 0o600)

    assert readable_by_others() == ["performance.csv", "report.html"]
    (tmp_path / "report.html").chmod(0o600)
    assert readable_by_others() == ["performance.csv"]
