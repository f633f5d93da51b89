import errno
import os

import pytest

from tests.systems import IS_WINDOWS, link, needs
from tidl import TidlError
from tidl.formats.files import atomic_write


def test_the_file_appears_only_when_it_is_whole(tmp_path):
    target = tmp_path / "a.svg"
    with atomic_write(target) as temporary:
        temporary.write_text("new")
        assert temporary.suffix == ".svg"
        assert not target.exists()
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), TidlError, "a.txt: No space left"),
        (KeyboardInterrupt(), KeyboardInterrupt, None),
    ],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised, message):
    target = tmp_path / "a.txt"
    target.write_text("old")
    with pytest.raises(raised, match=message), atomic_write(target) as temporary:
        temporary.write_text("half")
        raise failure
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


@needs("modes or numbered owners")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_keeps_its_mode_and_its_owner(tmp_path, mode):
    target = tmp_path / "a.txt"
    target.write_text("old")
    target.chmod(mode)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    with atomic_write(target) as temporary:
        temporary.write_text("new")
        assert temporary.stat().st_mode & 0o077 == 0
    found = target.stat()
    assert (found.st_mode & 0o777, found.st_uid, found.st_gid) == (mode, *owner)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_file_keeps_its_other_names(tmp_path):
    (tmp_path / "first").write_text("the old")
    (tmp_path / "second").hardlink_to(tmp_path / "first")
    with atomic_write(tmp_path / "second") as temporary:
        temporary.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new", "new"]


def test_a_file_with_other_names_is_restored_after_an_interruption(tmp_path, monkeypatch):
    (tmp_path / "first").write_text("the old")
    (tmp_path / "second").hardlink_to(tmp_path / "first")

    def interrupted(path, content):
        monkeypatch.undo()
        path.write_bytes(content[:1])
        raise KeyboardInterrupt

    monkeypatch.setattr("pathlib.Path.write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "second") as temporary:
        temporary.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old", "the old"]


def test_a_link_is_written_through(tmp_path):
    link(tmp_path / "link", tmp_path / "real")
    with atomic_write(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("name", ["folder", "absent/a.txt"])
def test_what_cannot_be_a_file_is_refused_by_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(TidlError, match=f"cannot write {name}"), atomic_write(name):
        pass


@needs("named pipes among its files")
def test_a_pipe_is_refused_and_kept(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TidlError, match=r"cannot write .*pipe"), atomic_write(tmp_path / "pipe"):
        pass
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.skipif(not IS_WINDOWS, reason="other systems replace a file that is open")
def test_a_file_that_is_open_is_refused_and_kept(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    refused = pytest.raises(TidlError, match=r"cannot write .*a\.txt")
    with target.open(), refused, atomic_write(target) as temporary:
        temporary.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
