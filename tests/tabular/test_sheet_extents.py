"""A stray far cell is rejected before calamine allocates the sheet, in every workbook format."""

import io
import random
import re
import struct
import subprocess
import sys
import zipfile
from itertools import product

import olefile
import pytest
import python_calamine
import xlsxwriter
import xlwt

from gridfd.errors import InputError
from gridfd.grid.reading.waveform_table.sheets import MAX_WAVEFORM_BYTES
from gridfd.tabular.sheet_extents import scan_xls, scan_zip_member
from gridfd.tabular.tables import read_entries

# Each writer takes {(row, column): text}, indexed from 0. None is a cell that is only formatted.
TABLE = {(0, 0): "line", (1, 0): "1"}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_xlsx(path, cells, rewrite_xml=bytes, **options):
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet, bold = workbook.add_worksheet(), workbook.add_format({"bold": True})
        for (row, column), text in sorted(cells.items()):
            sheet.write(row, column, text, bold)
    members, name = read_zip(path), "xl/worksheets/sheet1.xml"
    write_zip(path, members | {name: rewrite_xml(members[name])})


def write_xlsx_with_prefix(path, cells):
    write_xlsx(
        path, cells, lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x=")
    )


def write_xlsx_with_reordered_attributes(path, cells):
    write_xlsx(path, cells, lambda xml: re.sub(rb'<c r="(\w+)"([^/>]*)', rb"<c\2 r='\1'", xml))


def write_xlsx_with_rich_text(path, cells):
    def add_color(xml):
        return re.sub(rb"<is>(.*?)</is>", rb'<is><r><rPr><color rgb="FFFF0000"/></rPr>\1</r></is>', xml)

    write_xlsx(path, cells, add_color, constant_memory=True)


def write_xlsx_without_references(path, cells):
    last_columns = dict(sorted(cells))
    blanks = {}
    for row, last_column in last_columns.items():
        blanks |= {(row, column): None for column in range(last_column)}
    write_xlsx(path, blanks | cells, lambda xml: re.sub(rb'<c r="\w+"', b"<c", xml))


def write_ods(path, cells):
    xml, next_row = "", 0
    for row in sorted({row for row, _ in cells}):
        if row > next_row:
            xml += f'<table:table-row table:number-rows-repeated="{row - next_row}">'
            xml += "<table:table-cell/></table:table-row>"
        xml += "<table:table-row>"
        next_row, next_column = row + 1, 0
        for column in sorted(column for cell_row, column in cells if cell_row == row):
            if column > next_column:
                xml += f'<table:table-cell table:number-columns-repeated="{column - next_column}"/>'
            text, next_column = cells[row, column], column + 1
            value = f'office:value-type="string"><text:p>{text}</text:p></table:table-cell>'
            xml += f"<table:table-cell {value if text else '/>'}"
        xml += "</table:table-row>"
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="a">{xml}</table:table>',
    }
    write_zip(path, members)


def write_xlsb(path, cells):
    def pack_record(record_type, body=b""):
        type_bytes = [record_type] if record_type < 128 else [record_type % 128 + 128, record_type // 128]
        return bytes([*type_bytes, len(body)]) + body

    def pack_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    sheet = pack_record(129) + pack_record(148, bytes(16)) + pack_record(145)
    for (row, column), text in sorted(cells.items()):
        sheet += pack_record(0, struct.pack("<I21x", row))
        position = struct.pack("<I4x", column)
        sheet += pack_record(6, position + pack_text(text)) if text else pack_record(1, position)
    sheet_entry = pack_record(156, struct.pack("<II", 0, 1) + pack_text("rId1") + pack_text("a"))

    def format_relationship(name, target):
        namespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        attributes = f'Id="rId1" Type="{namespace}/{name}" Target="{target}"'
        return f"<Relationships><Relationship {attributes}/></Relationships>"

    members = {
        "_rels/.rels": format_relationship("officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": format_relationship("worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": b"".join([pack_record(131), sheet_entry, *map(pack_record, (144, 157, 132))]),
        "xl/worksheets/sheet1.bin": sheet + pack_record(146) + pack_record(130),
    }
    write_zip(path, members)


def write_xls(path, cells, hidden_sheets=()):
    workbook = xlwt.Workbook()
    for index, sheet_cells in enumerate([cells, *hidden_sheets]):
        sheet = workbook.add_sheet(f"sheet{index}")
        sheet.visibility = int(index > 0)
        for (row, column), text in sheet_cells.items():
            sheet.write(row, column, int(text) if text and text.isdigit() else text)
    workbook.save(path)


ZIP_WRITERS = [
    write_xlsx,
    write_xlsx_with_prefix,
    write_xlsx_with_reordered_attributes,
    write_xlsx_with_rich_text,
    write_xlsx_without_references,
    write_ods,
    write_xlsb,
]
FAR_CELLS = [(2**20 - 1, 2**14 - 1), (5000, 2**14 - 1), (2**20 - 1, 30)]


@pytest.mark.parametrize("write_file", [*ZIP_WRITERS, write_xls])
@pytest.mark.parametrize("seed", range(5))
def test_scanned_extent_matches_calamine(tmp_path, write_file, seed):
    rng, path = random.Random(seed), tmp_path / "book"
    positions = [(rng.randrange(12), rng.randrange(30)) for _ in range(rng.choice([8, 300]))]
    write_file(path, TABLE | {position: rng.choice([None, "x", "7", "8"]) for position in positions})
    if write_file is write_xls:
        extents = list(scan_xls(olefile.OleFileIO(path.read_bytes()).openstream("Workbook").read()))
    else:
        extents = []
        for name, content in read_zip(path).items():
            extents.extend(scan_zip_member(name, content))
    workbook = python_calamine.load_workbook(io.BytesIO(path.read_bytes()))
    last_row, last_column = workbook.get_sheet_by_index(0, load_merged_cells=False).end
    assert max(extents) == (last_row + 1, last_column + 1)


@pytest.mark.parametrize(
    ("write_file", "position"), [*product(ZIP_WRITERS, FAR_CELLS), (write_xls, (2**16 - 1, 255))]
)
def test_far_cell_is_rejected_before_sheet_is_loaded(tmp_path, monkeypatch, write_file, position):
    row, column = position
    write_file(tmp_path / "formatted", TABLE | {(row, column): None})
    assert read_entries(tmp_path / "formatted", ["line"]) == [(2, {"line": "1"})]
    write_file(tmp_path / "stray", TABLE | {(row, column): "x"})
    monkeypatch.delattr("python_calamine.load_workbook")
    with pytest.raises(InputError, match=f"extends to row {row + 1} and column {column + 1}"):
        read_entries(tmp_path / "stray", ["line"])


def write_xls_with_hidden_far_cells(path):
    write_xls(path, TABLE, hidden_sheets=[TABLE | {(2**13 - 1, 250): "x"}] * 40)


def write_xls_with_damaged_dimensions(path):
    write_xls(path, TABLE)
    dimensions = struct.Struct("<HHIIHH")
    original = dimensions.pack(0x200, 14, 0, 2, 0, 1)
    damaged = dimensions.pack(0x200, 14, 0, 2**30, 0, 9)
    path.write_bytes(path.read_bytes().replace(original, damaged))


@pytest.mark.parametrize(
    "write_file",
    [
        lambda path: write_xls(path, TABLE | {(2**16 - 1, 255): "x"}),
        write_xls_with_hidden_far_cells,
        write_xls_with_damaged_dimensions,
        lambda path: write_xlsb(path, TABLE | {(2**20 - 1, 90): "x"}),
    ],
    ids=["xls", "xls-hidden-sheets", "xls-dimensions", "xlsb"],
)
def test_far_cell_is_rejected_under_memory_limit(tmp_path, write_file):
    write_file(tmp_path / "book")
    script = f"""
import pathlib, resource
from gridfd.tabular.workbooks import convert_sheets_to_text
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
convert_sheets_to_text(pathlib.Path({str(tmp_path / "book")!r}).read_bytes(), {MAX_WAVEFORM_BYTES})
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: a sheet extends to row" in process.stderr
