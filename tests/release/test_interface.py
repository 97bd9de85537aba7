"""Every public name, argument and flag of the release still works."""

import inspect
import pkgutil
import re
import typing

import pytest

from demogen.datasets_scripts.strategies import Strategy
from demogen.datasets_scripts.worlds import find_world
from modeling_demogen import DemoGenError, DemoGenModel, InputError, SupportSettings
from tests.helpers import demogen
from tests.release.stored import BUNDLES, RELEASE, read

NAMES = read(RELEASE / "names.json")
FLAGS = read(RELEASE / "flags.json")
# How many positional arguments a command takes, where that is not one.
POSITIONALS = {"run": 0, "train": 0, "llm": 0, "push": 2}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_imports_and_takes_its_released_arguments(name):
    thing, released = pkgutil.resolve_name(name), NAMES[name]
    assert callable(thing)
    if released is None:  # its arguments are a library's
        return
    signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    parameters = {key: one for key, one in signature.parameters.items() if key != "self"}
    # By name, since `**kwargs` would take anything, and ignore it.
    assert {*released["positional"], *released["keyword"]} <= parameters.keys()
    in_order = [key for key, one in parameters.items() if one.kind == one.POSITIONAL_OR_KEYWORD]
    assert in_order[: len(released["positional"])] == released["positional"]
    signature.replace(parameters=list(parameters.values())).bind(**dict.fromkeys(released["required"]))


def test_the_documented_attributes_are_there():
    bundle = DemoGenModel.from_pretrained(BUNDLES["run"])
    assert isinstance(bundle.support_settings, SupportSettings)
    assert bundle.support_settings.count == 3
    for part in (bundle.generator, bundle.bootstrap, bundle.icl):
        assert bundle.processor.model_sizes().items() <= part.config.to_dict().items()
    assert issubclass(InputError, DemoGenError)
    row = read(RELEASE / "answers" / "data.json")["run/data"]["sample"][0]
    assert find_world("gscan").solve(row["instruction"], row["state"]) == row["actions"]


def test_a_strategy_is_given_the_documented_resources():
    resources = typing.get_type_hints(Strategy.__init__)["resources"]
    documented = {"data", "processor", "generator", "bootstrap", "settings", "seed", "retrieval", "folder"}
    assert documented <= inspect.signature(resources).parameters.keys()
    traits = ("other_states", "oracle", "needs_generator", "needs_bootstrap")
    assert [getattr(Strategy, trait) for trait in traits] == [False] * 4


def values_of(kind, missing):
    """What to give a flag: each of its choices, or else one value of its kind."""
    if choices := re.fullmatch(r"\{(.*)\}", kind):
        return choices[1].split(",")
    return [{"INT": "2", "FLOAT": "0.5"}.get(kind.split("|")[-1], missing)]


def command_lines(command, missing):
    """Lines that between them have each flag with each choice, and name a file that is not there."""
    flags = FLAGS["run"] if FLAGS[command] == "run" else FLAGS[command]
    values = {flag: values_of(kind, missing) for flag, kind in flags.items() if kind}
    # These are opened before the rest is parsed.
    early = {"run": "--data", "train": "--data", "supports": "--model"}.get(command.split()[0])
    if early:
        values[early] = [RELEASE / "run" / {"--data": "data", "--model": "model"}[early]]
    lines = max([2, *(len(choices) for choices in values.values() if FLAGS[command] != "run")])
    for number in range(lines):
        switches = [
            flag
            for flag, kind in flags.items()
            if kind is None and bool(re.search(r"[-.]no-", flag)) == number % 2
        ]
        pairs = [word for flag, choices in values.items() for word in (flag, choices[number % len(choices)])]
        yield [*command.split(), *[missing] * POSITIONALS.get(command.split()[0], 1), *switches, *pairs]


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_parses_every_released_flag_and_choice(command, tmp_path, capsys, monkeypatch):
    """A line that does not parse has status 2. One that does goes on to miss its files, and has status 1."""
    monkeypatch.chdir(tmp_path)
    for line in command_lines(command, str(tmp_path / "missing")):
        status, _, message = demogen(capsys, *line)
        assert status == 1, message
        assert demogen(capsys, *line, "--never-a-flag")[0] == 2, f"it stopped before parsing: {message}"
