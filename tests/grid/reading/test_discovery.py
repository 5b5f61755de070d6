"""Discovery and reading of records in directories and zip archives."""

import os
import struct
import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import python_calamine
from numpy.testing import assert_allclose

from gridfd import InputError, read_record
from gridfd.grid.reading import find_candidates, find_records, select_records
from tests.grid.reading.comtrade_writer import write_comtrade
from tests.tabular.workbook_writer import write_workbook

TIME_S = np.arange(20) / 1000
ANALOG = np.random.default_rng(0).uniform(-100, 100, (6, 20))
ROWS = [["time", "Va", "Vb", "Vc", "Ia", "Ib", "Ic"], *np.vstack([TIME_S, ANALOG]).T.tolist()]
CSV = "".join(",".join(map(str, row)) + "\n" for row in ROWS).encode()
OTHER_FILES = {
    "labels.csv": b"file,label,onset_s\na.cfg,AG,0.1\n",
    "lines.csv": b"line,kv,length_km,r1,x1\nNorth,220,80,3.5,52\n",
    "alarms.csv": b"time,site,alarm\n2021-02-03 10:20:30,North,LOS\n",
    "numbered alarms.csv": b"time,site,alarm\n100,3,7\n",
    "answers.csv": b"file,time,ia_ka,ib_ka,ic_ka\na.cfg,0.1,2,3,4\n",
    "README.txt": b"Each file has the columns\ntime Va Vb Vc, and the time is\n2 s at most.\n",
    "a.hdr": b"notes",
    ".hidden.csv": CSV,
    "~$lock.xlsx": b"x",
    "__MACOSX/._a.cfg": b"x",
}


@pytest.fixture
def contents(tmp_path, monkeypatch):
    """The content of one record in each format, by suffix."""
    monkeypatch.chdir(tmp_path)
    write_comtrade("r.cfg", TIME_S, ANALOG)
    write_comtrade("r.cff", TIME_S, ANALOG)
    write_workbook("r.xlsx", ROWS)
    Path("r.csv").write_bytes(CSV)
    return {suffix: Path(f"r.{suffix}").read_bytes() for suffix in ("cfg", "dat", "cff", "xlsx", "csv")}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path(path)


def write_directory(path, members):
    for name, content in members.items():
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(path, name).write_bytes(content)
    return Path(path)


def assert_matches_reference(path):
    assert_allclose(read_record(path).analog, ANALOG, atol=0.002)


@pytest.mark.parametrize("suffixes", [["cfg", "dat"], ["cff"], ["csv"], ["xlsx"]])
def test_read_record_reads_zip_with_single_record(contents, suffixes):
    write_zip(
        "night.ZIP", {f"Bay\\Süd.{suffix.upper()}": contents[suffix] for suffix in suffixes} | OTHER_FILES
    )
    assert_matches_reference("night.ZIP")
    assert_matches_reference(f"night.ZIP/bay/süd.{suffixes[-1]}")


def test_zip_member_names_without_utf8_flag_are_decoded(contents):
    path = write_zip("night.zip", {"12345678.csv": CSV})
    path.write_bytes(path.read_bytes().replace(b"12345678", "Утро".encode()))
    assert find_records([path]) == [path / "Утро.csv"]
    assert_matches_reference(path / "Утро.csv")


@pytest.mark.parametrize(("write_tree", "root"), [(write_directory, "night"), (write_zip, "night.zip")])
def test_find_records_lists_each_record_once_and_skips_other_files(contents, write_tree, root):
    records = {
        "a.cfg": contents["cfg"],
        "b/c.cff": contents["cff"],
        "b/d.xlsx": contents["xlsx"],
        "e.txt": CSV,
    }
    invalid_records = {
        "lone.dat": contents["dat"],
        "single.cfg": contents["cfg"],
        "untimed.csv": CSV.replace(b"time", b"x"),
    }
    root = write_tree(root, {"A.DAT": contents["dat"]} | OTHER_FILES | invalid_records | records)
    assert find_records([root]) == [root / name for name in records | invalid_records]
    for name in records:
        assert_matches_reference(root / name)
    messages = ["no lone.cfg in the same directory", "no single.dat in the same directory", "time column"]
    for name, message in zip(invalid_records, messages, strict=True):
        with pytest.raises(InputError, match=message):
            read_record(root / name)


@pytest.mark.parametrize(("write_tree", "root"), [(write_directory, "night"), (write_zip, "night.zip")])
def test_select_records_parses_each_workbook_once(contents, monkeypatch, write_tree, root):
    root = write_tree(
        root, {"a.xlsx": contents["xlsx"], "b.xlsx": write_workbook(Path("b"), ROWS, []).read_bytes()}
    )
    load_workbook = Mock(wraps=python_calamine.load_workbook)
    monkeypatch.setattr(python_calamine, "load_workbook", load_workbook)
    records = [read_record(path) for path in select_records(find_candidates([root]))]
    assert len(records) == load_workbook.call_count == 2


def test_find_records_lists_explicit_zip_without_records(contents):
    path = write_zip("night.zip", {"a.xlsx": write_workbook(Path("a"), [["file", "label"]]).read_bytes()})
    assert find_records([path]) == [path]


def test_find_records_lists_explicit_files_without_duplicates(contents):
    write_directory(".", OTHER_FILES | {"r.hdr": b"notes"})
    names = ["r.dat", "r.cfg", "r.hdr", Path("r.cfg").absolute(), "labels.csv", "absent.cfg", "nul\0/x.cfg"]
    assert find_records(map(Path, names)) == list(map(Path, ["r.cfg", *names[4:]]))


def test_find_records_tolerates_symlink_loop_damaged_zip_and_denied_directory(contents, monkeypatch):
    root = write_directory("night", {"a.csv": CSV, "bad.zip": b"PK", "denied/b.csv": CSV})
    write_zip(root / "good.zip", {"c.csv": CSV})
    write_zip(root / "manuals.zip", OTHER_FILES)
    (root / "loop").symlink_to(".")

    def deny_access(list_entries):
        def list_directory(path):
            if Path(path).name == "denied":
                raise PermissionError(13, "Permission denied")
            return list_entries(path)

        return list_directory

    # File permissions do not apply to root, which runs the tests in a container.
    monkeypatch.setattr(os, "scandir", deny_access(os.scandir))
    monkeypatch.setattr(Path, "iterdir", deny_access(Path.iterdir))
    assert find_records([root]) == [root / name for name in ("a.csv", "bad.zip", "denied", "good.zip/c.csv")]
    for name, message in [("bad.zip", "the zip is damaged"), ("denied", "Permission denied")]:
        with pytest.raises(InputError, match=f"{name}: {message}"):
            read_record(root / name)


@pytest.mark.parametrize(
    ("names", "member", "message"),
    [
        (["a.csv", "b.csv"], "", r"contains 2 records; specify one, as in night\.zip/a\.csv"),
        (["a.csv"], "b.csv", "no such file in the zip"),
        (["a.pdf"], "", "the zip contains no record"),
        (["a.dat"], "", r"night\.zip/a\.dat: there is no a\.cfg in the same directory"),
        (["a.zip"], "", "a zip inside a zip"),
    ],
)
def test_read_record_rejects_zip_without_exactly_one_record(contents, names, member, message):
    with pytest.raises(InputError, match=message):
        read_record(write_zip("night.zip", dict.fromkeys(names, CSV)) / member)


@pytest.mark.parametrize(
    ("offset", "field_format", "value", "message"),
    [
        (8, "<H", 1, "password"),
        (10, "<H", 9, "cannot be read"),
        (16, "<I", 0, "damaged"),
        (24, "<I", 2**31, "limit"),
    ],
)
def test_read_record_rejects_unreadable_zip_member(contents, offset, field_format, value, message):
    path = write_zip("night.zip", {"a.csv": CSV})
    content = bytearray(path.read_bytes())
    # In the central directory: the flags, the compression method, the checksum and the uncompressed size.
    struct.pack_into(field_format, content, content.rindex(b"PK\x01\x02") + offset, value)
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_record(path)
