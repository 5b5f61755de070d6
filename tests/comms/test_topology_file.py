import json

import pytest

from gridfd import InputError
from gridfd.comms.topology_file import match_sites, read_topology
from tests.tabular.workbook_writer import write_workbook

BODY = "C,A\nA,B\nC,A\nB,B\nD,\n"
LINKS = [{"source": "C", "target": "A"}, {"source": "A", "target": "B"}]
GRAPHML = """<?xml version="1.0"?><graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="node" attr.name="label"/><graph edgedefault="undirected">
<node id="A"><data key="d0">Süd</data></node><node id="B"><data key="d0">Twin</data></node>
<node id="C"><data key="d0">Twin</data></node><node id="D"><data key="d0">A</data></node>
<edge source="C" target="A"/><edge source="A" target="B"/></graph></graphml>"""
FILES = {
    "table": "source,target\n" + BODY,
    "title and footer": "Links\n\nA end;Z end\n" + BODY.replace(",", ";") + "Total;5\n",
    "Huawei": "Source NE,Sink NE,Source,Target\n" + BODY,
    "Chinese": "源网元,宿网元\n" + BODY,
    "GraphML": GRAPHML,
    "links": json.dumps({"nodes": [{"id": site} for site in "DCBA"], "links": LINKS}),
    "edges": json.dumps({"nodes": ["D"], "edges": LINKS}),
    "indices": json.dumps(
        {
            "nodes": [{"name": site} for site in "CABD"],
            "links": [{"source": index, "target": index + 1} for index in (0, 1)],
        }
    ),
    "targets": json.dumps({"C": ["A"], "A": ["B", "A"], "D": []}),
}


@pytest.fixture
def reader(tmp_path):
    """A function that writes a text to a file without an extension and reads it."""

    def read_text(text, file_encoding="utf-8"):
        (tmp_path / "network").write_text(text, encoding=file_encoding)
        return read_topology(tmp_path / "network")

    return read_text


@pytest.mark.parametrize("file_format", FILES)
def test_read_topology_reads_each_format(reader, file_format):
    topology = reader(FILES[file_format])
    assert (topology.sites, topology.links.tolist()) == (tuple("ABCD"), [[0, 1], [2, 0]])


def test_read_topology_reads_workbook(tmp_path):
    topology = read_topology(write_workbook(tmp_path / "links.xlsx", [["From", "To"], [7, None]]))
    assert (topology.sites, topology.links.shape) == (("7",), (0, 2))


def test_read_topology_keeps_site_named_total(reader):
    assert reader("src,dst\nA,B\nTotal,A\n").sites == ("A", "B", "Total")


def test_read_topology_merges_names_with_invisible_differences(reader):
    assert reader("```\nfrom,to\nA B,C\nC\0,A\xa0B\n```\n").sites == ("A B", "C")


def test_read_topology_uses_unique_labels_as_aliases(reader):
    assert reader(GRAPHML).aliases == {"Süd": 0}
    assert reader(GRAPHML.replace('"1.0"', '"1.0" encoding="cp850"'), "cp850").aliases == {"Süd": 0}
    assert reader('{"nodes": [{"id": 0, "name": "X"}, {"id": 1}], "edges": []}').aliases == {"X": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header row with the columns source/"),
        ("source,target\n", "has no sites"),
        ("source,target\n,A\n", "network: line 2: source is blank"),
        (GRAPHML[:-5], "not valid XML"),
        ("<html/>", "not GraphML"),
        ('<!DOCTYPE graphml [<!ENTITY a "b">]><graphml/>', "declares entities"),
        (GRAPHML.replace(' target="B"', ""), "link target must be a non-empty string or a number, got None"),
        ('{"A": ["B"', "not valid JSON"),
        ('// exported\n{"A": []}', "not valid JSON"),
        ('{"A": ["B"], "A": ["C"]}', "duplicate key 'A'"),
        ('{"A": 1}', "the JSON must contain"),
        ('{"A": [null]}', "target of 'A' must be a non-empty string"),
    ],
)
def test_read_topology_rejects_malformed_file(reader, text, message):
    with pytest.raises(InputError, match=message):
        reader(text)


def test_match_sites_matches_only_unambiguous_names(reader):
    topology = reader("source,target\n007,01\n1,Hub\nHUB,North Gate\n")
    assert topology.sites == ("007", "01", "1", "HUB", "Hub", "North Gate")
    names = ["7.0", "7", "01", "1.0", "Hub", "hub", "ｎｏｒｔｈgate", "Nroth Gate", "Zzz"]
    indices, suggestions = match_sites(topology, names)
    assert indices.tolist() == [0, 0, 1, -1, 4, -1, 5, -1, -1]
    assert suggestions == {"1.0": ["01", "1"], "hub": ["HUB", "Hub"], "Nroth Gate": ["North Gate"], "Zzz": []}
    assert match_sites(reader(GRAPHML), ["SÜD", "A", "Twin"])[0].tolist() == [0, 0, -1]


def test_match_sites_suggests_closest_name_in_large_topology(reader):
    topology = reader("source,target\n" + "".join(f"Station-{index},\n" for index in range(3000)))
    assert match_sites(topology, ["Staton-2718"])[1]["Staton-2718"][0] == "Station-2718"


def test_read_topology_warns_about_ambiguous_names(reader, caplog):
    assert len(reader("source,target\nS\xfcd,Hub\nSu\u0308d,HUB\n").sites) == 3
    (message,) = caplog.messages
    assert "'HUB' and 'Hub' are read as two sites" in message


@pytest.mark.parametrize("file_format", ["table", "GraphML", "links", "targets"])
@pytest.mark.parametrize("limit", ["SITES", "LINKS"])
def test_read_topology_rejects_oversized_network(reader, monkeypatch, file_format, limit):
    monkeypatch.setattr(f"gridfd.comms.topology_file.MAX_{limit}", 1)
    with pytest.raises(InputError, match=f"more than 1 {limit.lower()}"):
        reader(FILES[file_format])
