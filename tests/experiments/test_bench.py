import runpy
from pathlib import Path

BENCH_SCRIPT = Path(__file__).parents[2] / "experiments/speed/bench.py"


def test_update_peer_table_preserves_other_device_columns():
    update_peer_table = runpy.run_path(BENCH_SCRIPT)["update_peer_table"]
    row = {"work": "A step", "peer": "a loop", "peer_s": 0.12, "goals": [15, 200]}
    table = update_peer_table("", [row | {"gridfd_s": 0.01}], on_gpu=False)
    assert table.endswith("| 120 ms, 10 ms | **12.0x**, missed | 15x | not measured |  | 200x |")
    table = update_peer_table(table, [row | {"gridfd_s": 0.0005}], on_gpu=True)
    assert table.endswith("| 120 ms, 10 ms | **12.0x**, missed | 15x | 120 ms, 500 µs | **240.0x** | 200x |")
