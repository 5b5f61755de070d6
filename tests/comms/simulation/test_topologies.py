from gridfd.comms.simulation.topologies import get_topology_family, load_topologies


def test_load_topologies_assigns_each_family_to_one_split():
    families = [set(map(get_topology_family, load_topologies(split))) for split in ("train", "val", "test")]
    assert min(map(len, families)) >= 10
    assert len(set.union(*families)) == sum(map(len, families))
    assert get_topology_family("topozoo/Geant2012") == get_topology_family("sndlib/geant")
