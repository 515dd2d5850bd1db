"""No module imports itself in a circle, no string hides an import, and all packages are declared."""

import ast
import gc
import re
import sys
from importlib import import_module
from importlib.metadata import packages_distributions

import pytest

from tests.support import ROOT

# The lazy exports, the list of commands, `require`, which imports extras, and the user's module for --map.
IMPORT_BY_NAME = {
    "converter/__init__.py",
    "converter/cli/__init__.py",
    "converter/errors.py",
    "converter/process/mapping/function.py",
}
# These come with datasets, ffcv and the extras `dask` and `s3`.
INDIRECT = {"huggingface_hub", "cv2", "numba", "llvmlite", "dask", "botocore", "urllib3"}


@pytest.mark.needs("grimp")
def test_there_is_no_circle():
    """Imports in functions and for type checkers count too."""
    import grimp

    graph = grimp.build_graph("converter", cache_dir=None)
    assert graph.direct_import_exists(
        importer="converter.dataset.dataset", imported="converter.reports.preview"
    )
    circles = [
        " -> ".join([importer, *way_back])
        for importer in sorted(graph.modules)
        for imported in graph.find_modules_directly_imported_by(importer)
        if (way_back := graph.find_shortest_chain(importer=imported, imported=importer))
    ]
    assert circles == []


def may_import_ours(node):
    """Whether this imports by a string that does not plainly begin with another package's name."""
    if not isinstance(node, ast.Call):
        return False
    if ast.unparse(node.func).rpartition(".")[2] not in ("import_module", "__import__"):
        return False
    name = node.args[0] if node.args else None
    start = name.values[0] if isinstance(name, ast.JoinedStr) else name
    return not isinstance(start, ast.Constant) or start.value.startswith(("converter", "."))


def test_no_module_of_ours_is_imported_by_a_string():
    # In Python 3.11 a parse fails if it is interrupted by a finalizer that raises, as numba's can.
    gc.collect()
    found = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.glob("converter/**/*.py")
        if any(map(may_import_ours, ast.walk(ast.parse(path.read_text()))))
    }
    assert found == IMPORT_BY_NAME


@pytest.mark.needs("grimp")
def test_every_imported_package_is_declared():
    """The tests' environment has many more, such as SciPy, which a user's does not."""
    import grimp

    tomllib = import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")

    def plain(requirement):
        return re.sub("[-_.]", "_", re.match(r"[\w.-]+", requirement)[0]).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (each for extra in project["optional-dependencies"].values() for each in extra)
    declared = set(map(plain, [*project["dependencies"], *extras])) | INDIRECT
    graph = grimp.build_graph("converter", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules} - {"converter", *sys.stdlib_module_names}
    providers = packages_distributions()
    undeclared = {
        name for name in imported if declared.isdisjoint(map(plain, [name, *providers.get(name, [])]))
    }
    assert "numpy" in imported and undeclared == set()
