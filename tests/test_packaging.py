import configparser
import sys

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


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(DemoGenError, match=r'faiss.*pip install "\.\[retrieval\]"'):
        import_extra("faiss", "retrieval")
