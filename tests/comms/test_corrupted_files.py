"""Fuzz tests: a corrupted file gives a valid result or a one-line `InputError` that names the file."""

import json
import random
import re
from functools import cache

import numpy as np
import pytest

from gridfd import InputError
from gridfd.api.alarms import locate
from gridfd.comms.export import read_alarm_spans
from gridfd.comms.labels import read_log_labels
from gridfd.comms.simulation.example import build_example_files
from gridfd.comms.topology_file import read_topology
from gridfd.diagnosis.datasets.table import TableDataset
from gridfd.diagnosis.pipeline.alarm_model import load_alarm_model
from gridfd.report.pages.locate import format_incident_table
from gridfd.utils.cache import Cache

pytestmark = pytest.mark.filterwarnings("error")

EDGE_VALUES = [
    *("", "0", "-1", "nan", "1e308", "-1e308", "9" * 5000, "²", "٣", "\0", "\u200b", '"', "..", "/", "Total"),
    *("null", "[]", "{}", "true", '"\\ud800"', "&#0;", "utf-16", "idna", "_" * 3000, "\x1b[2J", "\u202e"),
    *("0001-01-01 00:00:00+14:00", "9999-12-31 23:59:59-12:00", "9999-12-31 23:59:59.9999999", "1.234"),
]
load_cached_model = cache(load_alarm_model)


def mutate_content(content, rng):
    """Truncate `content`, or replace some bytes, a line or a field."""
    offset, lines = rng.randint(0, len(content)), content.split(b"\n")
    field_pattern = rng.choice([rb"[^,;\n]*", rb"\w*", rb'"[^"]*"|$'])
    fields = [match for match in re.finditer(field_pattern, content) if match[0]]
    field = rng.choice(fields or [re.match(b"", b"")])
    value = rng.choice(EDGE_VALUES).encode()
    lines[rng.randrange(len(lines))] = rng.choice([b"", rng.choice(lines)])
    bytes_replaced = content[:offset] + rng.randbytes(rng.randrange(3)) + content[offset + rng.randrange(5) :]
    all_replaced = content.replace(field[0], value) if len(value) < 100 and field[0] else content
    field_replaced = content[: field.start()] + value + content[field.end() :]
    return rng.choice(
        [content[:offset], bytes_replaced, b"\n".join(lines), all_replaced, *[field_replaced] * 3]
    )


def check_locate(directory, log="incident-1.csv", topology="topology.csv", aliases=None):
    diagnoses = locate(directory / log, directory / topology, model=load_cached_model(), aliases=aliases)
    assert all(0 <= diagnosis.confidence <= 1 for diagnosis in diagnoses)
    assert format_incident_table(diagnoses).replace("\n", "").isprintable()
    json.dumps([diagnosis.as_dict() for diagnosis in diagnoses], allow_nan=False)


def check_alarm_spans(path):
    spans = read_alarm_spans(path)
    assert ((spans.start_s >= 0) & (spans.start_s <= spans.end_s) & (spans.end_s < np.inf)).all()


def check_table_dataset(path):
    settings = {"label_column": "label", "leave_out": [], "held_out": 0.3, "fold": 0, "seed": 0}
    settings |= {"text_encoding": None, "group_column": None, "group_by_pattern": True, "train_on_val": False}
    assert TableDataset(path=path, **settings).incidents("train", Cache(None)).features.isfinite().all()


CHECKS = {
    "log": lambda path: check_locate(path.parent, log=path),
    "topology": lambda path: check_locate(path.parent, topology=path),
    "aliases": lambda path: check_locate(path.parent, aliases=path),
    "labels": lambda path: read_log_labels(path, read_topology(path.with_name("topology.csv"))),
    "trace": check_alarm_spans,
    "table": check_table_dataset,
}
SAMPLES = [
    ("log", "time,site,alarm\n2024-06-14 01:04:21+02:00,Mill,BD_STATUS\n2024-06-14 01:04:25Z,Dam,R_LOS\n"),
    ("log", "date;time;site;alarm\n4/6/2024;1:04 PM;Mill;ETH_LOS on 3\n4/6/2024;1:09 PM;Dam;x\nTotal;2\n"),
    (
        "log",
        "managedObjectInstance,probableCause,firstTimeDetected,lastTimeDetected,count,severity,Clear Time\n"
        "ne=Mill/STM-4,lossOfSignal,10.5,90,3,major,\nne=Dam,aIS,12,12,1,cleared,40\n",
    ),
    ("topology", "Links\nsource,target\nMill,Dam\nNorth,Mill\nPeak,\nTotal,2\n"),
    (
        "topology",
        '<?xml version="1.0" encoding="cp1252"?><graphml><key id="d" attr.name="label"/><graph>\n'
        '<node id="1"><data key="d">Mill</data></node>\n<edge source="1" target="Dam"/></graph></graphml>',
    ),
    ("topology", '{"nodes": [{"id": 1, "name": "Mill"}, "Dam"],\n"links": [{"source": 1, "target": "Dam"}]}'),
    ("topology", '{"Mill": ["Dam", 7],\n"North": []}'),
    ("aliases", "alias,alarm\nCard 3 pulled,BD_STATUS\n1042,R_LOS\n"),
    ("labels", "file,site,label\nincident-1.csv,Mill,F3\nincident-2.csv,none,\n"),
    ("trace", "date,device,start,cleared at\n2024-06-14,A,01:00,02:00\n2024-06-15,B,01:30,\n"),
    ("trace", "device,start_s,end_s\nA,0,5.5\nB,7,9\n"),
    ("table", "label,a,b,c\n" + "".join(f"{'xy'[k % 2]},{k % 2},{k & 2},{k & 4}.0\n" for k in range(8))),
]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    for name, content in build_example_files().items():
        (directory / name).write_bytes(content)
    return directory


@pytest.mark.parametrize(("file_type", "sample"), SAMPLES, ids=[file_type for file_type, _ in SAMPLES])
def test_corrupted_file_gives_valid_result_or_one_line_error(example_directory, file_type, sample):
    path, rng, messages = example_directory / "corrupted", random.Random(0), []
    path.write_text(sample)
    CHECKS[file_type](path)
    for _ in range(60):
        content = sample.encode()
        for _ in range(rng.choice([1, 1, 2, 4])):
            content = mutate_content(content, rng)
        path.write_bytes(content)
        try:
            CHECKS[file_type](path)
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert all(len(message.splitlines()) == 1 and str(path) in message for message in messages)
