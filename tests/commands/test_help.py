import re

import pytest

from demogen.commands.short_help import SHORT_HELP
from demogen.recipe.presets import DEFAULT_PRESET, PRESETS
from tests.helpers import demogen


@pytest.mark.parametrize("command", SHORT_HELP)
def test_help_fits_on_a_screen_and_leads_to_every_flag(capsys, command):
    status, short, _ = demogen(capsys, command, "--help")
    assert status == 0
    assert len(short.splitlines()) <= 24 and max(map(len, short.splitlines())) <= 100
    assert f"`demogen {command} --help-all`" in short
    assert demogen(capsys, command, "icl", "--seed", 3, "-h")[1] == short

    status, whole, _ = demogen(capsys, command, "--help-all")
    common, listed = ({*re.findall(r"--[\w.-]*\w", text)} for text in (short, whole))
    assert status == 0
    assert common - {"--help-all"} <= listed


def test_help_names_the_presets():
    names = [name + " (default)" * (name == DEFAULT_PRESET) for name in PRESETS]
    assert ", ".join(names) in SHORT_HELP["run"]
