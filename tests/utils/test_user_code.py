"""A class's digest changes with all the user code that it can load, and with nothing else."""

import functools
import importlib
import sys
import types
from pathlib import Path

import pytest

from gridfd.utils.fingerprint import compute_code_digest

CLASS_TEMPLATE = "from gridfd.fusion import Concat\nclass Custom(Concat):\n    def load(self):\n        {}\n"


@pytest.fixture
def write_project_files(tmp_path, monkeypatch):
    """Yield a function that writes files to a directory on the Python path."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_files(files):
        for name, source in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(source)
        importlib.invalidate_caches()

    yield write_files
    unload_modules()


def unload_modules():
    for name in list(sys.modules):
        if name.partition(".")[0] in ("lab", "constants", "helper", "plugin"):
            del sys.modules[name]


def import_class(module_name="lab"):
    """Import as a new process would."""
    unload_modules()
    return importlib.import_module(module_name).Custom


def define_class(imports="", method_body="pass"):
    return f"{imports}\n{CLASS_TEMPLATE.format(method_body)}"


DEPENDENCIES = {
    "import": ({"lab.py": define_class("import constants")}, "constants.py"),
    "from-import": ({"lab.py": define_class("from constants import GAMMA")}, "constants.py"),
    "lazy-import": ({"lab.py": define_class("lazy import constants")}, "constants.py"),
    "inside-method": ({"lab.py": define_class(method_body="import constants")}, "constants.py"),
    "transitive-cycle": (
        {"lab.py": define_class("import helper"), "helper.py": "import lab, constants"},
        "constants.py",
    ),
    "relative": ({"lab/__init__.py": define_class(method_body="from . import values")}, "lab/values.py"),
    "namespace-package": ({"lab.py": define_class(method_body="import helper.a.b")}, "helper/a/b.py"),
    "parent-package": ({"lab.py": define_class("import helper.a"), "helper/a.py": ""}, "helper/__init__.py"),
    "literal-name": (
        {"lab.py": define_class("import importlib", "importlib.import_module('constants')")},
        "constants.py",
    ),
    "computed-name": (
        {"lab.py": define_class("from importlib import import_module", "import_module(self.name)")},
        "helper/net.py",
    ),
    "relative-name": (
        {
            "lab/__init__.py": define_class(
                "import importlib", "importlib.import_module('.values', package='lab')"
            )
        },
        "lab/values.py",
    ),
    "star": (
        {"lab.py": define_class("from helper import *"), "helper/__init__.py": "__all__ = ['values']"},
        "helper/values.py",
    ),
    "sys-path-in-method": (
        {"lab.py": define_class("import sys", "sys.path.append('../common'); import values")},
        "../common/values.py",
    ),
    "computed-path": (
        {"lab.py": define_class("import runpy", "runpy.run_path(self.path)")},
        "run-1/values.v2.py",
    ),
    "path": ({"lab.py": define_class("import runpy", "runpy.run_path('constants.py')")}, "constants.py"),
}


@pytest.mark.parametrize(("files", "dependency"), DEPENDENCIES.values(), ids=DEPENDENCIES)
def test_digest_changes_with_a_dependency(write_project_files, files, dependency):
    write_project_files(files | {dependency: "GAMMA = 1"})
    original_digest = compute_code_digest(import_class())
    assert compute_code_digest(import_class()) == original_digest
    write_project_files({dependency: "GAMMA = 2"})
    assert compute_code_digest(import_class()) != original_digest


def test_digest_ignores_unrelated_modules_and_the_order_of_imports(write_project_files):
    write_project_files(
        {"lab.py": define_class("import torch", "import constants"), "constants.py": "", "helper.py": ""}
    )
    custom_class = import_class()
    original_digest = compute_code_digest(custom_class)
    custom_class().load()
    importlib.import_module("helper")
    assert compute_code_digest(custom_class) == original_digest
    write_project_files({"helper.py": "GAMMA = 2"})
    assert compute_code_digest(import_class()) == original_digest


@pytest.mark.parametrize("source", [define_class("import constants"), define_class("", "import constants")])
def test_digest_follows_the_loaded_code_until_it_is_reloaded(write_project_files, source):
    write_project_files({"lab.py": source, "constants.py": "GAMMA = 1"})
    original_digest = compute_code_digest(import_class())
    custom_class = import_class()
    custom_class().load()
    write_project_files({"constants.py": "GAMMA = 2"})
    assert compute_code_digest(custom_class) == original_digest
    importlib.reload(sys.modules["constants"])
    assert compute_code_digest(custom_class) != original_digest


def test_digest_covers_an_installed_plugin_and_a_locally_installed_dependency(
    write_project_files, tmp_path, monkeypatch
):
    files = {
        "plugin/__init__.py": define_class("import helper, constants\nfrom . import values"),
        "plugin/values.py": "",
        "helper.py": "",
        "helper-1.dist-info/METADATA": "Name: helper",
        "helper-1.dist-info/RECORD": "helper.py,,",
        "helper-1.dist-info/direct_url.json": '{"url": "file:///helper", "dir_info": {}}',
        "constants.py": "",
    }
    write_project_files({f"site-packages/{name}": source for name, source in files.items()})
    monkeypatch.syspath_prepend(tmp_path / "project/site-packages")
    sys.modules["gridfd.utils.user_code"]._get_directly_installed_packages.cache_clear()
    digests = [compute_code_digest(import_class("plugin"))]
    for name in ("plugin/values.py", "helper.py", "constants.py"):
        write_project_files({f"site-packages/{name}": "GAMMA = 2"})
        digests.append(compute_code_digest(import_class("plugin")))
    # `constants` stands for a library from an index.
    assert len(set(digests)) == 3 and digests[2] == digests[3]


@pytest.mark.parametrize("is_script", [True, False], ids=["script", "notebook"])
def test_class_in_main_has_a_stable_digest_only_in_a_script(
    write_project_files, tmp_path, monkeypatch, is_script
):
    def run_main():
        module = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", module)
        if is_script:
            module.__file__ = str(tmp_path / "project/script.py")
        exec(Path("script.py").read_text(), vars(module))
        return compute_code_digest(module.Custom)

    write_project_files({"script.py": define_class()})
    original_digest = run_main()
    assert (run_main() == original_digest) == is_script
    write_project_files({"script.py": define_class("GAMMA = 2")})
    assert run_main() != original_digest


def test_digest_of_a_partial_depends_on_its_code_and_arguments_only(write_project_files):
    def digest_partial(factor):
        unload_modules()
        return compute_code_digest(functools.partial(importlib.import_module("lab").scale, factor=factor))

    write_project_files({"lab.py": "def scale(x, factor): return x * factor"})
    original_digest = digest_partial(2)
    assert original_digest == digest_partial(2) != digest_partial(3)
    write_project_files({"lab.py": "def scale(x, factor): return x / factor"})
    assert digest_partial(2) != original_digest
