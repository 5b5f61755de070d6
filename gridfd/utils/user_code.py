"""A digest of the user's modules that a class depends on, for a job's identity and the cache's keys.

Imports are followed in the source and not in `sys.modules`, so that the digest is the same in every process
and covers imports inside functions that have not run yet.
"""

import ast
import hashlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

_SITE_DIRECTORIES = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# Functions of the standard library and of Hydra that load code from a name or a path.
_LOADERS = {"import_module", "__import__", "run_module", "resolve_name", "locate", "exec"}
_LOADERS |= {"run_path", "spec_from_file_location", "SourceFileLoader"}
_LOADERS |= {"instantiate", "get_class", "get_method", "get_object"}


class _ParsedImports(NamedTuple):
    names: frozenset[str]  # dotted, and may end in an attribute
    is_complete: bool  # false if the module loads code in a way that `names` cannot describe
    string_literals: frozenset[str]  # any of which may then be the path of such code


class _SourceSnapshot(NamedTuple):
    source: bytes
    loaded_spec: ModuleSpec | None  # of the import that ran this source; None until there has been one


_snapshots: dict[Path, _SourceSnapshot] = {}
_plugin_packages: set[str] = set()


def register_plugin(module_name: str) -> None:
    """Treat the module's package as user code wherever it is installed, and snapshot its dependencies."""
    _plugin_packages.add(module_name.partition(".")[0])
    # IPython's %run executes an edited script again without a new spec.
    if module_name == "__main__" and (spec := _find_spec(module_name, None)):
        _snapshots.pop(Path(spec.origin or "").resolve(), None)
    digest_user_code([module_name])


def has_source_file(module_name: str) -> bool:
    """Return False for the `__main__` of a notebook or an interactive session, which has no file."""
    return module_name != "__main__" or _find_spec("__main__", None) is not None


def digest_user_code(names: Iterable[str]) -> bytes:
    """Digest the user's modules among `names`, and all those that they import, directly or not.

    Args:
        names: dotted names of modules, or of objects in them.

    Returns:
        The digest, or no bytes if the names lead only to gridfd and to libraries.
    """
    pending_specs = [spec for name in names for spec in _resolve_name(name)]
    sources: dict[Path, bytes] = {}
    while pending_specs:
        spec = pending_specs.pop()
        path = Path(spec.origin or "").resolve()
        if not spec.has_location or path in sources:
            continue
        sources[path] = _read_source(path, spec.name)
        imports = _parse_imports(sources[path], spec.parent)
        for name in imports.names:
            pending_specs += _resolve_name(name)
        if not imports.is_complete:
            pending_specs += _find_candidate_modules(spec, imports.string_literals)
    # Without the directories, so that a moved project keeps its results.
    entries = sorted(path.name.encode() + hashlib.sha256(source).digest() for path, source in sources.items())
    return hashlib.sha256(b"".join(entries)).digest() if entries else b""


def _resolve_name(name: str) -> Iterator[ModuleSpec]:
    """Yield the user's packages and the module along a dotted name, without importing them."""
    package, *parts = name.split(".")
    if package == "gridfd" or not package:
        return
    spec = _find_spec(package, None)
    if spec is None or not _is_user_package(spec):
        return
    yield spec
    for part in parts:
        if part == "*":
            for module in pkgutil.iter_modules(spec.submodule_search_locations or []):
                yield from _resolve_name(f"{spec.name}.{module.name}")
            return
        spec = _find_spec(f"{spec.name}.{part}", spec.submodule_search_locations or ())
        if spec is None:
            return
        yield spec


def _find_spec(name: str, parent_directories: Iterable[str] | None) -> ModuleSpec | None:
    if module := sys.modules.get(name):
        # A script has a file and no spec.
        file = getattr(module, "__file__", None)
        is_file = file is not None and Path(file).is_file()
        file_spec = importlib.util.spec_from_file_location(name, file) if is_file else None
        return file_spec or getattr(module, "__spec__", None)
    if parent_directories is None:
        return importlib.util.find_spec(name)
    finders = filter(None, map(pkgutil.get_importer, parent_directories))
    specs = (finder.find_spec(name) for finder in finders)
    return next(filter(None, specs), None)


def _is_user_package(spec: ModuleSpec) -> bool:
    location = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    if not location:
        return False
    if _SITE_DIRECTORIES.intersection(Path(location).parts):
        return spec.name in _plugin_packages or spec.name in _get_directly_installed_packages()
    return not Path(location).is_relative_to(_STANDARD_LIBRARY)


@cache
def _get_directly_installed_packages() -> set[str]:
    """Return the top-level names that were installed from a directory or a repository, not an index."""
    names: set[str] = set()
    for distribution in importlib.metadata.distributions():
        is_direct = hasattr(distribution.origin, "dir_info") or hasattr(distribution.origin, "vcs_info")
        # The origin of a conda package is the directory that it was built in.
        if is_direct and (distribution.read_text("INSTALLER") or "").strip() != "conda":
            names.update(file.parts[0].partition(".")[0] for file in distribution.files or ())
    return names


def _read_source(path: Path, module_name: str) -> bytes:
    """Return the source that runs in this process: an edit has no effect on a module that is loaded."""
    module = sys.modules.get(module_name)
    loaded_spec = getattr(module, "__spec__", None)
    snapshot = _snapshots.get(path)
    # Each import or reload makes a new spec, which compares equal to the old one.
    if module and snapshot and (snapshot.loaded_spec is None or snapshot.loaded_spec is loaded_spec):
        source = snapshot.source
    else:
        source = path.read_bytes() if path.is_file() else b""
    _snapshots[path] = _SourceSnapshot(source, loaded_spec)
    return source


@cache
def _parse_imports(source: bytes, package: str) -> _ParsedImports:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        # A compiled extension, or a module that will fail when it is imported.
        tree = ast.Module()
    names = set()
    string_literals = set()
    is_complete = True
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                names |= {alias.name for alias in aliases}
            case ast.ImportFrom(module, aliases, level):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    names |= {f"{base}.{alias.name}" for alias in aliases}
            case ast.Constant(str(text)):
                string_literals.add(text)
            case ast.FunctionDef() if _uses_sys_path(node):
                is_complete = False
            case ast.Call(ast.Name(function) | ast.Attribute(attr=function)) if function in _LOADERS:
                match function, node.args:
                    case "import_module", [ast.Constant(str(name))] if not name.startswith("."):
                        names.add(name)
                    case _:
                        is_complete = False
    return _ParsedImports(frozenset(names), is_complete, frozenset(string_literals))


def _uses_sys_path(function: ast.FunctionDef) -> bool:
    """Return whether `function` uses `sys.path`, so that its imports cannot be resolved before it runs."""
    attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return any(node.attr == "path" and ast.unparse(node) == "sys.path" for node in attributes)


def _find_candidate_modules(spec: ModuleSpec, string_literals: Iterable[str]) -> Iterator[ModuleSpec]:
    """Yield the modules that `spec` may load by a computed name or a path."""
    origin = Path(spec.origin or "")
    package_depth = len(spec.parent.split(".")) if spec.parent else 0
    import_root = origin.parents[package_depth]
    files: list[tuple[Path, Path]] = []  # pairs of an import root and a file under it
    if import_root.name in _SITE_DIRECTORIES:
        files += [(import_root, path) for path in _walk_sources(import_root / spec.name.partition(".")[0])]
    else:
        python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        for root in (import_root, *map(Path, python_path)):
            files += [(root, path) for path in _walk_sources(root)]
    for text in string_literals:
        for path in (Path(text), origin.parent / text):
            with suppress(OSError, ValueError):
                matches = [path] if path.suffix == ".py" and path.is_file() else path.glob("*.py")
                files += [(match.parent, match) for match in matches]
    for root, path in files:
        parts = path.relative_to(root).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if parts[0] != "gridfd" and (candidate := importlib.util.spec_from_file_location(name, path)):
            yield candidate


def _walk_sources(root: Path) -> Iterator[Path]:
    """Yield the Python files under `root`, except in hidden directories and in environments."""
    for directory, subdirectories, files in root.walk():
        if "pyvenv.cfg" in files or "conda-meta" in subdirectories:
            subdirectories.clear()
            continue
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and name not in _SITE_DIRECTORIES
        ]
        yield from (directory / name for name in files if name.endswith(".py"))
