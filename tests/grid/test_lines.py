from pathlib import Path

import pytest

from gridfd import InputError
from gridfd.grid.lines import read_lines

HEADER = "line,station_a,station_b,length_km,z1_ohm,z0_ohm"
LINE_TABLE = f"{HEADER}\nMain,Near,Far,100,4+j40,24+j120\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_line_table(text):
    path = Path("lines.csv")
    path.write_text(text, encoding="utf-8")
    return read_lines(path)


@pytest.mark.parametrize(
    "table",
    [
        LINE_TABLE.replace(",", ";").replace("4+j40", "4,0 + j 40,0"),
        LINE_TABLE.replace("4+j40", "(4+40J)").replace("z0_ohm", "Z0"),
        LINE_TABLE.replace("4+j40", "40.199502∠84.289407°"),
        LINE_TABLE.replace("z1_ohm", "Z1 (Ω)").replace("100,4+j40", "100 km,4+j40 Ω") + "Total,,,100,,\n",
        "Our lines\n\nLine,Station A,Station B,Length (km),R1 (ohm),X1 (ohm),R0 (ohm),X0 (ohm)\n"
        "Main,Near,Far,100,4,40,24,120",
    ],
)
def test_read_lines_accepts_alternative_notations(table):
    (line,) = parse_line_table(table)
    (expected,) = parse_line_table(LINE_TABLE)
    assert (line.name, line.ends, line.length_km) == (expected.name, expected.ends, expected.length_km)
    assert (line.z1_ohm, line.z0_ohm) == pytest.approx((4 + 40j, 24 + 120j))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HEADER, "lists no lines"),
        (LINE_TABLE.replace("4+j40", "0.04+j0.4"), "Z1 is 0.402 ohm for 100 km"),
        (LINE_TABLE.replace("24+j120", "120"), "Z0 is '120'; write it as"),
        (LINE_TABLE.replace("100", "far"), "length_km is 'far'"),
        (LINE_TABLE.replace("Near", ""), "station_a is blank"),
    ],
)
def test_read_lines_rejects_invalid_table(table, message):
    with pytest.raises(InputError, match=message):
        parse_line_table(table)
