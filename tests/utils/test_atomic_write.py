import errno
import signal
import subprocess
import sys

import pytest

from gridfd.utils.atomic_write import write_atomically, write_text_atomically

KILLED_WRITER = """
import pathlib, signal, sys
from gridfd.utils.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("partial")
    signal.raise_signal(signal.SIGKILL)
"""


def test_interrupted_write_keeps_old_file(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_removes_temporary_files_of_killed_process_only(tmp_path):
    (tmp_path / ".draft-notes.txt").touch()
    with write_atomically(tmp_path / "running.txt") as running_path:
        running_path.write_text("complete")
        exit_code = subprocess.call([sys.executable, "-c", KILLED_WRITER, tmp_path / "page.html"])
        assert exit_code == -signal.SIGKILL
        assert list(tmp_path.glob("*.html"))
        write_text_atomically(tmp_path / "next.txt", "")
    assert {path.name for path in tmp_path.iterdir()} == {".draft-notes.txt", "next.txt", "running.txt"}
    assert (tmp_path / "running.txt").read_text() == "complete"


def test_write_succeeds_on_file_system_without_locks(tmp_path, monkeypatch):
    def raise_enolck(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", raise_enolck)
    write_text_atomically(tmp_path / "page.html", "complete")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["complete"]
