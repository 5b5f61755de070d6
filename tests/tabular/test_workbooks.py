import zipfile

import pytest

from gridfd import InputError
from gridfd.tabular.tables import read_entries
from tests.tabular.workbook_writer import write_workbook


def test_read_entries_returns_workbook_cells_as_text(tmp_path):
    rows = [["Lines"], [], [None, "Line", "Length\n(km)", "Z1", "Channels"]]
    rows += [[None, 'A, "B"', 3, "3.59+j52.38", "0;1;2"], [], [None, 7, 0.25]]
    path = write_workbook(tmp_path / "lines.xlsx", [["Notes"]], rows)
    assert read_entries(path, ["line", "z1"]) == [
        (4, {"line": 'A, "B"', "length_km": "3", "z1": "3.59+j52.38", "channels": "0;1;2"}),
        (6, {"line": "7", "length_km": "0.25", "z1": "", "channels": ""}),
    ]


def test_read_entries_rejects_truncated_workbook(tmp_path):
    path = write_workbook(tmp_path / "lines.xlsx", [["line"], [1]])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="the workbook is damaged"):
        read_entries(path, ["line"])


def test_read_entries_truncates_long_error_of_damaged_workbook(tmp_path):
    with zipfile.ZipFile(write_workbook(tmp_path / "valid.xlsx", [["line"], [1]])) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(tmp_path / "damaged.xlsx", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b't="s"', b't="' + b"x" * 5000 + b'"'))
    with pytest.raises(InputError, match=r"^the workbook is damaged.{,200}$"):
        read_entries(tmp_path / "damaged.xlsx", ["line"])


def test_read_entries_rejects_workbook_over_uncompressed_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("gridfd.tabular.tables.MAX_TABLE_BYTES", 10_000)
    path = write_workbook(tmp_path / "lines.xlsx", [["line"], ["x" * 20_000]])
    with pytest.raises(InputError, match="the workbook unpacks to"):
        read_entries(path, ["line"])
