from datetime import datetime, timedelta

import numpy as np
import pytest

from gridfd import InputError
from gridfd.comms.export import read_alarm_spans

HEADER = "alarm_id,device_id,start_timestamp,end_timestamp\n"
PLAIN_LOG = HEADER + "1,Süd,123.25,\n2,East,100,112.5\n1,Süd,1334,1400\n"
EXPECTED = [("Süd", 23.25, 23.25), ("East", 0, 12.5), ("Süd", 1234, 1300)]


@pytest.fixture
def reader(tmp_path):
    """A function that writes a text to Log.CSV and returns its (device, start_s, end_s) tuples."""

    def read_text(text, **options):
        (tmp_path / "Log.CSV").write_text(text, encoding="utf-8")
        spans = read_alarm_spans(tmp_path, **options)
        assert list(spans.devices) == sorted(set(spans.devices))
        devices = [spans.devices[index] for index in spans.device]
        return list(zip(devices, spans.start_s, spans.end_s, strict=True))

    return read_text


@pytest.fixture
def time_parser(reader):
    """A function that reads timestamps as the start column of a log, and returns their seconds."""

    def parse_times(*times, column="time", **options):
        text = f"{column}\tsite\n" + "".join(f"{time}\tA\n" for time in times)
        return [start_s for _, start_s, _ in reader(text, **options)]

    return parse_times


EXPORTS = {
    "plain": PLAIN_LOG,
    "tabs": PLAIN_LOG.replace(",", "\t"),
    "decimal commas": PLAIN_LOG.replace(",", ";").replace(".", ","),
    "thousands": PLAIN_LOG.replace("1334", '"1,334"').replace("1400", "1 400"),
    "exponent": PLAIN_LOG.replace("1334", "1.334000e+03"),
    "N/A end": PLAIN_LOG.replace("25,", "25,N/A"),
    "vendor": PLAIN_LOG.replace("25,", "25,123.25").replace(
        HEADER, "Alarms\n\nName,Alarm Source,First Occurred (ST),Cleared On (ST)\n"
    ),
}


@pytest.mark.parametrize("export_format", EXPORTS)
def test_read_alarm_spans_parses_each_number_format(reader, export_format):
    assert reader(EXPORTS[export_format]) == EXPECTED


def test_read_alarm_spans_prefers_explicit_column_names(reader):
    text = PLAIN_LOG.replace(HEADER, "site,Box No.,From,Until\n")
    assert reader(text, device_column="Box No.", start_column="from", end_column="UNTIL") == EXPECTED
    with pytest.raises(InputError, match=r"no header row .* until"):
        reader(PLAIN_LOG, end_column="Until")


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S.%f+02:00",
        "%Y%m%dT%H%M%SZ",
        "%Y-%m-%d,%H:%M:%S.0",
        "%Y/%m/%d %H:%M",
        "%Y年%m月%d日 %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d-%b-%y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y at %I:%M%p",
    ],
)
def test_read_alarm_spans_parses_each_date_format(time_parser, time_format):
    seconds = [0, *(60 * np.random.default_rng(0).integers(600_000, size=40)).tolist(), 43_200]
    times = [datetime(2019, 6, 4) + timedelta(seconds=offset_s) for offset_s in seconds]
    assert time_parser(*(time.strftime(time_format) for time in times)) == seconds


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (["2019-06-04T03:00+02:00", "2019-06-04T01:01Z", "2019-06-03 21:32 -0330"], {}, [0, 60, 120]),
        (["2019/6/4 1:14", "4th Sept 2019 1:14"], {}, [0, 92 * 86400]),
        (["4/6/2019 1:14", "4/6/2019 1:15"], {}, [0, 60]),
        (["4/6/2019 1:14", "5/6/2019 1:14", "13/6/2019 1:14"], {}, [0, 86400, 9 * 86400]),
        (["4/6/2019 1:14", "5/6/2019 1:14"], {"date_order": "dmy"}, [0, 86400]),
        (["4/6/2019 1:14", "5/6/2019 1:14"], {"date_order": "mdy"}, [0, 30 * 86400]),
        (["1559610845.1", "1559610845.3"], {}, [0, 0.2]),
        (["0.500", "1.234"], {}, [0, 0.734]),
        (["0,5", "1.234"], {}, [0, 1233.5]),
        (["43620.5", "43621"], {"column": "Start (s)"}, [0, 0.5]),
    ],
)
def test_read_alarm_spans_infers_time_format_from_all_rows(time_parser, times, options, expected):
    assert time_parser(*times, **options) == expected
    assert time_parser(*times[::-1], **options) == expected[::-1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["4/6/2019 1:14", "5/6/2019 1:14"], "line 2: '4/6/2019' .* set date_order"),
        (["19/06/04 1:14", "19/06/05 1:14"], "line 2: '19/06/04' .* YYYY-MM-DD"),
        (["13/6/2019 1:14", "6/14/2019 1:14"], "line 3: '6/14/2019' is not a valid date"),
        (["2019-02-30 1:14"], "line 2: '2019-02-30' is not a valid date"),
        (["2019-06-04 1:14Z", "2019-06-04 1:15"], "line 3: .* no time zone, but line 2"),
        (["2019-06-04 1:14", "60"], "line 3: '60' is not a time"),
        (["2019-06-04 1:14 CET"], "is not a time"),
        (["2019-06-04 13:14 AM"], "is not a time"),
        (["2019-06-04"], "is not a time"),
        (["01:14:05"], "is not a time"),
        (["5", "1,234"], "line 3: '1,234' may have thousands or decimals"),
        (["5", "1.234"], "line 3: '1.234' may have thousands or decimals"),
        (["5", "inf"], "line 3: 'inf' is not a number"),
        (["5", "e5"], "line 3: 'e5' is not a number"),
        (["1.56E+09"], "line 2: .* written in full"),
        (["43620.0514", "43621.5"], "line 2: .* spreadsheet's day number"),
        (["1559610845000"], "line 2: .* milliseconds"),
        (["5", "9" * 400], "line 3: .* too large"),
    ],
)
def test_read_alarm_spans_rejects_invalid_or_ambiguous_times(time_parser, times, message):
    with pytest.raises(InputError, match=message):
        time_parser(*times)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN_LOG + "1,A,9,8\n", {}, "Log.CSV: line 5: the end '8' is before the start '9'"),
        (PLAIN_LOG + "1,,9,9\n", {}, "Log.CSV: line 5: device_id is blank"),
        (PLAIN_LOG + "1,A,,9\n", {}, "Log.CSV: line 5: start_timestamp is blank"),
        (PLAIN_LOG, {"encoding": "ascii"}, "cannot be read as 'ascii'"),
        (HEADER, {}, "lists no alarms"),
        ("site,Time (ms)\nA,5\n", {"start_column": "Time (ms)"}, "time_ms is not in seconds"),
        ("site,time\nA,13/6/2019 1:14\n", {"date_order": "mdy"}, "line 2: .* in mdy order"),
        (PLAIN_LOG, {"date_order": "ymd"}, "must be dmy or mdy"),
    ],
)
def test_read_alarm_spans_rejects_malformed_table(reader, text, options, message):
    with pytest.raises(InputError, match=message):
        reader(text, **options)


def test_read_alarm_spans_directory_requires_exactly_one_table(tmp_path, reader):
    with pytest.raises(InputError, match="contains 0 CSV or TSV files"):
        read_alarm_spans(tmp_path)
    (tmp_path / "._Log.CSV").touch()
    assert reader(PLAIN_LOG) == EXPECTED
    (tmp_path / "other.tsv").touch()
    with pytest.raises(InputError, match="contains 2 CSV or TSV files"):
        read_alarm_spans(tmp_path)


def test_read_alarm_spans_matches_numpy_on_pcic_log(shared_data):
    directory = shared_data / "alarms" / "pcic_24v"
    spans = read_alarm_spans(directory)
    _, device, start_s, end_s = np.loadtxt(directory / "Alarm.csv", delimiter=",", skiprows=1).T
    assert spans.device.dtype == np.int64
    assert np.array_equal(np.array(spans.devices, dtype=float)[spans.device], device)
    assert np.array_equal([spans.start_s, spans.end_s], [start_s, end_s])


@pytest.mark.parametrize(
    ("column", "expected_ends_s"), [("Cleared time", [90, 90, 70]), ("Stop at", [0, 90, 70])]
)
def test_read_alarm_spans_extends_uncleared_alarm_to_log_end(tmp_path, column, expected_ends_s):
    (tmp_path / "log.csv").write_text(f"Device,Raised time,{column}\na,0,\nb,10,90\nc,60,70\n")
    assert read_alarm_spans(tmp_path).end_s.tolist() == expected_ends_s


@pytest.mark.parametrize(
    "text",
    [
        "device,start,end\n,s,s\nNE 1,0,30\nne\xa01\0,60,90\nTotal,60,120\n",
        "device,start,end,x,x\nNE 1,0,30\nPage 1 of 2\ndevice,start,end,x,x\nNE 1,60,90\n```\n",
        "device,date,start,end date,end\nNE 1,2024-06-14,23:59,2024-06-14,23:59:30\n"
        "NE 1,2024-06-15,00:00,2024-06-15,00:00:30\n",
    ],
)
def test_read_alarm_spans_ignores_report_formatting(tmp_path, text):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    spans = read_alarm_spans(tmp_path)
    assert (spans.devices, spans.start_s.tolist(), spans.end_s.tolist()) == (("NE 1",), [0, 60], [30, 90])
