from datetime import date, datetime, time

import numpy as np
import pytest

from gridfd import InputError
from gridfd.comms.alarms import Alarm
from gridfd.comms.export import read_alarms
from gridfd.comms.vocabulary import Vocabulary
from tests.tabular.workbook_writer import write_workbook

HEADER = "time,site,alarm\n"
BODY = "2024-03-14 08:00:30,West,R_LOS\n2024-03-14 08:00:00,East,BD_STATUS\n2024-03-14 08:00:30,East,TU_AIS\n"
EXPECTED = [(0, "East", "BD_STATUS"), (30, "East", "TU_AIS"), (30, "West", "R_LOS")]
ORIGIN = datetime(2024, 3, 14, 8)


@pytest.fixture
def reader(tmp_path):
    """A function that writes a text to log.csv and reads it."""

    def read_text(text, file_encoding="utf-8", **options):
        (tmp_path / "log.csv").write_text(text, encoding=file_encoding)
        return read_alarms(tmp_path / "log.csv", **options)

    return read_text


def list_events(log):
    events = zip(log.time_s, log.site, log.text, strict=True)
    return [(time_s, log.sites[site], log.texts[text]) for time_s, site, text in events]


EXPORTS = {
    "plain": HEADER + BODY,
    "reversed": HEADER + "".join(BODY.splitlines(keepends=True)[::-1]),
    "semicolons": (HEADER + BODY).replace(",", ";"),
    "Huawei": "First Occurred (ST),Alarm Source,Name,Alarm ID\n" + BODY.replace("\n", ",7\n"),
    "Huawei in Chinese": "发生时间,告警源,名称\n" + BODY,
    "ZTE": "Raised Time,ME,Alarm Code\n" + BODY,
    "Nokia": "firstTimeDetected,neName,alarmName,neId\n" + BODY.replace("\n", ",10.0.0.1\n"),
    "X.733": "eventTime,managedObjectInstance,probableCause\n"
    + BODY.replace("East", "ne=East/slot=3").replace("West", "ne=West"),
    "separate date": "Date,Time,NE,Alarm\n" + BODY.replace(" ", ","),
    "title and footer": "Alarms, all\n\n"
    + HEADER
    + BODY
    + "\nTotal,3\nExported by,admin,today\nConfidential\n",
    "two pages": HEADER + BODY.replace("R_LOS\n", "R_LOS\nPage 1 of 2\n" + HEADER),
    "extra columns": '"Note, if any",x,x,' + HEADER + BODY.replace("2024", ",,,2024"),
    "clear notification": "time,site,alarm,severity\n" + BODY + "2024-03-14 07:00:00,North,R_LOF,Cleared\n",
}


@pytest.mark.parametrize("export_format", EXPORTS)
def test_read_alarms_reads_each_export_format(reader, export_format):
    log = reader(EXPORTS[export_format])
    assert (list_events(log), log.sites, log.origin) == (EXPECTED, ("East", "West"), ORIGIN)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-8-sig"])
def test_read_alarms_detects_encoding(reader, encoding):
    log = reader("告警源\t名称\t发生时间\n北京站\t单板脱位\t2019/6/4 1:14\n", encoding)
    assert list_events(log) == [(0, "北京站", "单板脱位")]


def test_read_alarms_reads_workbook(tmp_path):
    sheet = [
        ["NE", "Alarm ID", "Date", "Time"],
        [7, 11, date(2024, 3, 14), "08:00:00"],
        [8, 12, None, ORIGIN],
    ]
    log = read_alarms(write_workbook(tmp_path / "log.xlsx", [["Cover"]], sheet))
    assert (list_events(log), log.origin) == ([(0, "7", "11"), (0, "8", "12")], ORIGIN)


def test_read_alarms_prefers_explicit_column_names(reader):
    text = "When,Box,What,site\n" + BODY.replace("\n", ",X\n")
    assert list_events(reader(text, site_column="box", alarm_column="What", time_column="WHEN")) == EXPECTED


def test_read_alarms_repeated_alarm_yields_first_and_last_event(reader):
    log = reader("NE,Name,Last Occurred (ST),First Occurred (ST),Occurrences\nA,PS,90,10,5\nB,PS,20,20,1\n")
    assert (list_events(log), log.origin) == ([(0, "A", "PS"), (10, "B", "PS"), (80, "A", "PS")], 10.0)


def test_read_alarms_keeps_past_alarms_and_skips_clear_notifications(reader):
    text = "time,site,alarm,severity,originalSeverity,Clear Time\n"
    text += "1,A,PS,cleared,major,\n2,B,PS,cleared,,9\n3,C,PS,cleared,,3\n"
    assert reader(text).sites == ("A", "B")


@pytest.mark.parametrize(
    ("cause", "location", "alarm"),
    [
        ("lossOfSignal", "3-SL16-1", Alarm.R_LOS),
        ("Loss of signal", "GE0/1", Alarm.ETH_LOS),
        ("aIS", "STM-4 1/VC4 2/TU12 5", Alarm.TU_AIS),
        ("farEndReceiverFailure", "STM-4 1/VC4 2", Alarm.HP_RDI),
        ("lossOfSignal", "GE-Hub/large plant", None),
    ],
)
def test_read_alarms_resolves_generic_cause_by_location(reader, cause, location, alarm):
    log = reader(f"time,site,alarm,location\n0,GE-Hub,{cause},{location}\n")
    assert Vocabulary().known(log.texts[0]) is alarm


@pytest.mark.parametrize(
    ("times", "options", "origin", "gap_s"),
    [
        (["4/6/2019 1:15", "4/6/2019 1:14"], {}, time(1, 14), 60),
        (["4/6/2019 1:15", "4/6/2019 1:14"], {"date_order": "mdy"}, datetime(2019, 4, 6, 1, 14), 60),
        (["12/6/2019 1:14", "13/6/2019 1:14"], {}, datetime(2019, 6, 12, 1, 14), 86400),
        (
            ["2019-06-04T03:00:00.5+02:00", "2019-06-04T01:01Z"],
            {},
            datetime(2019, 6, 4, 3, 0, 0, 500000),
            59.5,
        ),
        (["1559610845.3", "1559610845.1"], {}, 1559610845.1, 0.2),
    ],
)
def test_read_alarms_returns_earliest_timestamp_as_origin(reader, times, options, origin, gap_s):
    log = reader(HEADER + "".join(f"{timestamp},A,PS\n" for timestamp in times), **options)
    assert (log.origin, log.time_s.tolist()) == (origin, [0, gap_s])


def test_read_alarms_header_only_returns_empty_log(reader):
    log = reader(HEADER)
    assert (list_events(log), log.sites, log.texts, log.origin, log.site.dtype) == ([], (), (), 0.0, np.int64)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row with the columns site/"),
        (HEADER + "4/6/2019 1:14,A,PS\n5/6/2019 1:14,A,PS\n", r"date_order \(--date-order dmy\|mdy\)"),
        (HEADER + BODY + "2024-03-14 08:01:00,East\n", "log.csv: line 5: alarm is blank"),
        (HEADER + BODY + "stray\n" + BODY, "line 5: site is blank"),
        (HEADER + BODY + "soon,East,PS\n", "line 5: 'soon' is not a time"),
        ("time,site,alarm,Site\n", "two columns are called 'site'"),
    ],
)
def test_read_alarms_rejects_malformed_table(reader, text, message):
    with pytest.raises(InputError, match=message):
        reader(text)


def test_read_alarms_matches_numpy_on_pcic_log(shared_data):
    path = shared_data / "alarms" / "pcic_24v" / "Alarm.csv"
    log = read_alarms(path)
    alarm_ids, device_ids = np.array(log.texts, int)[log.text], np.array(log.sites, int)[log.site]
    actual = np.column_stack([alarm_ids, device_ids, log.time_s])
    expected = np.loadtxt(path, delimiter=",", skiprows=1)[:, :3]
    assert np.array_equal(actual[np.lexsort(actual.T)], expected[np.lexsort(expected.T)])


@pytest.mark.parametrize("null_time", ["0", "0001-01-01 00:00:00", "01.01.1970 08:00"])
def test_read_alarms_ignores_null_last_time(reader, null_time):
    log = reader(f"NE,Name,First Occurred,Last Occurred\nA,PS,2024-03-14 08:00,{null_time}\n")
    assert (list_events(log), log.origin) == ([(0, "A", "PS")], ORIGIN)


def test_read_alarms_skips_units_and_totals_but_keeps_site_named_total(reader):
    assert reader("site,alarm,time_s\n,,[s]\nA,11,5\nB,12,6\nTotal,23,11\n").sites == ("A", "B")
    assert reader("site,alarm,time\nA,PS,2024-03-14 08:00\nTotal,PS,2024-03-14 08:01\n").sites == (
        "A",
        "Total",
    )
    assert len(reader("site,alarm,time_s\nTotal,PS,4\nA,PS,5\nTotal,PS,6\n").site) == 3


@pytest.mark.parametrize(
    ("start", "suffix", "count", "message"),
    [
        (HEADER, "\n", 2_000_000, "2,000,001 lines; the limit"),
        (HEADER, ",", 2**21 + 100, "line 2 exceeds the limit of 1,048,576 characters"),
        (HEADER.strip(), ",x", 20_000, "20,003 columns"),
        (HEADER.strip() + ",x" * 10_000, "\n1,A,PS", 10_001, "100,000,000 cells"),
    ],
    ids=["lines", "line", "columns", "cells"],
)
def test_read_alarms_rejects_oversized_table(reader, start, suffix, count, message):
    with pytest.raises(InputError, match=message):
        reader(start + suffix * count)
