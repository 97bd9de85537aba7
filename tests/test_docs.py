import re
import runpy
import shlex

import pytest

from tests.helpers import BRIEF, TRAINED_BUNDLE, demogen, python
from tests.reference import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("checkpoints", "docs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


# test_trainer.py runs the example of training.md.
@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/data.md", "docs/hub.md"])
def test_the_python_examples_run(page, checkout, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    examples = blocks(page, "python")
    assert examples
    for example in examples:
        local = example.replace('"USER/NAME", trust_remote_code=True', repr(str(TRAINED_BUNDLE)))
        exec(local.replace("fraction=0.01", "fraction=0.001"), {})


def test_the_tutorials_commands_run(checkout, capsys, monkeypatch):
    """Training is cut short, and tests/hub has the pushing."""
    text = "".join(blocks("docs/own-data.md", "sh|console"))
    commands = re.findall(r"^(?:\$ )?((?:python|demogen (?!push)).*kitchen.*)", text, re.MULTILINE)
    assert len(commands) == 5
    for program, *arguments in map(shlex.split, commands):
        if program == "python":
            monkeypatch.setattr("sys.argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
        else:
            status, _, messages = demogen(capsys, *arguments, *BRIEF * (arguments[0] == "run"))
            assert status == 0, messages


@pytest.mark.parametrize("number", range(2))
def test_the_lessons_are_printed_as_shown(checkout, capsys, number):
    command, _, shown = blocks("docs/teaching.md", "console")[number].partition("\n")
    assert demogen(capsys, *shlex.split(command)[2:])[1].startswith(shown.removesuffix("...\n"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_tables_are_those_of_the_result_files():
    python(ROOT / "benchmarks" / "tables.py", "--check")
