import ast
import configparser
import re
import sys
from importlib.metadata import packages_distributions

import pytest

from modeling_demogen import DemoGenError
from modeling_demogen.records import import_extra
from tests.reference import ROOT


@pytest.fixture(scope="module")
def setup():
    parser = configparser.ConfigParser()
    parser.read(ROOT / "setup.cfg")
    return parser


def test_the_wheel_takes_every_package_and_installs_only_our_two_names(setup):
    folders = dict(line.split(" = ") for line in setup["options"]["package_dir"].strip().splitlines())
    found = {
        ".".join([package, *marker.parent.relative_to(ROOT / folder).parts])
        for package, folder in folders.items()
        for marker in (ROOT / folder).rglob("__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == found
    assert {name.split(".")[0] for name in found} == {"demogen", "modeling_demogen"}


def test_every_library_that_the_source_imports_is_declared(setup):
    listed = " ".join([setup["options"]["install_requires"], *setup["options.extras_require"].values()])
    declared = {name.lower().replace("-", "_") for name in re.findall(r"[\w-]+", listed)}
    folders = re.findall(r"= (\S+)", setup["options"]["package_dir"])
    imported = {
        (node.module if isinstance(node, ast.ImportFrom) else node.names[0].name).partition(".")[0]
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
    }
    makers = packages_distributions()
    libraries = imported - {*sys.stdlib_module_names, "demogen", "modeling_demogen"}
    assert {makers.get(name, [name])[0].lower().replace("-", "_") for name in libraries} - declared == set()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(DemoGenError, match=r'faiss.*pip install "\.\[retrieval\]"'):
        import_extra("faiss", "retrieval")
