from contextlib import ExitStack

from gridfd.training.devices import reserve_gpus


def test_reserve_gpus_takes_least_loaded_first(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ExitStack() as reservations:

        def add_reservation(gpu_uuids=("a", "b", "c"), gpu_count=1):
            return reservations.enter_context(reserve_gpus(gpu_uuids, gpu_count))

        with reserve_gpus(["a", "b", "c"], 1) as indices:
            assert (indices, add_reservation()) == ([0], [1])
        # Another process may see other GPUs, with other indices.
        assert add_reservation(["b", "a"]) == [1]
        assert add_reservation(gpu_count=2) == [0, 2]
        assert add_reservation() == [1]
        assert add_reservation() == [2]
