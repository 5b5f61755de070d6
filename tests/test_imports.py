"""Lazy imports must stay lazy. Evaluating an annotation, as `dataclass` does, is enough to trigger one."""

import pkgutil
import subprocess
import sys

import pytest

import gridfd


@pytest.mark.parametrize(
    ("module", "unexpected_modules"),
    [
        ("gridfd", {"numpy", "torch"}),
        ("gridfd.cli", {"numpy", "torch"}),
        ("gridfd.run", {"torch", "submitit"}),
        (
            "gridfd.cli.diagnose, gridfd.cli.adapt",
            {"pytorch_lightning", "jinja2", "scipy.optimize", "python_calamine", "pandas"},
        ),
    ],
)
def test_import_does_not_load_heavy_libraries(module, unexpected_modules):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unexpected_modules.intersection(loaded_modules)


def test_exported_names_resolve_and_do_not_collide_with_submodules():
    submodule_names = {module.name for module in pkgutil.iter_modules(gridfd.__path__)}
    assert submodule_names.intersection(gridfd.__all__) == {"tensor"}
    for name in set(gridfd.__all__) - {"tensor"}:
        assert callable(getattr(gridfd, name))
