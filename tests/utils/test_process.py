import os
import subprocess
import sys

import pytest

from gridfd.utils.process import override_environment

FREEZE_SCRIPT = """
import gc
from gridfd.utils.process import freeze_objects
with freeze_objects():
    assert gc.get_freeze_count() > 0
assert gc.get_freeze_count() == 0
gc.freeze()
with freeze_objects():
    pass
assert gc.get_freeze_count() > 0
"""


def test_freeze_objects_unfreezes_unless_caller_had_frozen(pytestconfig):
    # In a new process, because the objects of the test session are frozen.
    assert subprocess.call([sys.executable, "-c", FREEZE_SCRIPT], cwd=pytestconfig.rootpath) == 0


def test_override_environment_restores_variables_after_exception(monkeypatch):
    def get_values():
        return [os.environ.get(f"GRIDFD_{name}") for name in "ABC"]

    monkeypatch.setenv("GRIDFD_A", "old")
    monkeypatch.setenv("GRIDFD_B", "old")
    with pytest.raises(KeyError), override_environment({"GRIDFD_A": "1", "GRIDFD_B": None, "GRIDFD_C": "3"}):
        assert get_values() == ["1", None, "3"]
        raise KeyError
    assert get_values() == ["old", "old", None]
