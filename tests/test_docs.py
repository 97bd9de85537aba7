import re
import runpy
import shlex
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import pytest

from demogen.datasets_scripts.strategies import registry, strategy_names
from modeling_demogen.answering import GAVE_UP, NOT_VALID
from tests.helpers import BRIEF, CLASSES, TRAINED_BUNDLE, demogen
from tests.hub.conftest import hub  # noqa: F401 (a fixture)
from tests.llm_eval.tiny import save_llama
from tests.reference import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "results" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
ROWS_KEPT = 60


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("checkpoints", "docs", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


# test_trainer.py runs the example of training.md.
@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/api.md", "docs/data.md", "docs/hub.md", "docs/pretrained.md", "docs/strategies.md"],
)
def test_the_python_examples_run(page, checkout, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    strategy_names()
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    examples = blocks(page, "python")
    assert examples
    for example in examples:
        local = example.replace('"USER/NAME", trust_remote_code=True', repr(str(TRAINED_BUNDLE)))
        exec(local.replace("fraction=0.01", "fraction=0.001"), {})


def commands_of(page):
    """Each command as its words. Quotes and a final backslash carry one over to the next line."""
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        lines = re.split(r"\n(?! )", block.replace("\\\n", "").strip())
        typed = lines if language == "sh" else [line[2:] for line in lines if line.startswith("$ ")]
        yield from (shlex.split(line, comments=True) for line in typed)


def shortened(arguments, llama):
    """Later flags win, so these cut the work short."""
    if arguments == ["run"]:  # other pages analyse this run, so its models must be able to write supports
        still = [f"--{stage}.learning-rate=1e-9" for stage in CLASSES]
        trained = ["--init-from", TRAINED_BUNDLE, "--bootstrap.max-output-tokens", "64", *still]
        return [*shortened(["run", "--out", "runs/cpu"], llama), *trained]
    if arguments[0] == "augment":  # a bundle that has learned next to nothing is sure of no pair
        return ["augment", TRAINED_BUNDLE, *arguments[2:], "--data", "data/gscan", "--count", "2"]
    if "--pretrained" in arguments:
        few_rows = ROOT / "tests" / "fixtures" / "release-0.1" / "llm" / "data"
        return [*arguments, "--preset", "tiny", "--pretrained", llama, "--data", few_rows]
    if arguments[0] == "run":
        out = [] if "--out" in arguments else ["--out", mkdtemp(dir=".")]
        return [*arguments, *BRIEF, "--data-fraction", "0.001", *out]
    briefly = {
        ("data", "build"): ["--fraction", "0.001"],
        ("supports", "demogen"): ["--limit", "4"],
        ("supports", "heuristic"): ["--limit", "4"],
        ("evaluate", "runs/cpu"): ["--limit", "2"],
        ("llm", "train"): ["--model", llama, "--steps", "1", "--dev-examples", "1"],
        ("llm", "evaluate"): ["--limit", "1", "--max-output-tokens", "4"],
    }
    return [*arguments, *briefly.get(tuple(arguments[:2]), [])]


def make_data(script, folder, *options):
    """Run an example's script, and keep the first rows of each file."""
    with patch("sys.argv", [script, folder, *options]):
        runpy.run_path(script, run_name="__main__")
    for path in Path(folder).iterdir():
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:ROWS_KEPT]))


def run_briefly(arguments, llama, capsys):
    owned = [word.replace("USER/", "someone/") for word in arguments]
    status, printed, messages = demogen(capsys, *shortened(owned, llama))
    if status == 1 and printed and arguments[0] == "predict" and arguments[1].startswith("runs/"):
        # A model of a few updates reads its query, but may not end its answer.
        assert GAVE_UP in messages or NOT_VALID in messages, messages
    else:
        assert status == 0, f"{shlex.join(arguments)}: {messages}"


def test_the_shell_examples_run(checkout, hub, capsys, tmp_path, monkeypatch):  # noqa: F811
    """In one folder, as a reader would, with a stand-in Hub and a tiny language model.

    Of the commands that start other programs, only the files that they name are checked here.
    test_processes.py has real launches.
    """
    monkeypatch.setattr("demogen.train.grammar.fitting.ENOUGH_STEPS", 50_000)
    first = [ROOT / "docs" / name for name in ("data.md", "training.md", "own-data.md")]
    llama, ran = save_llama(tmp_path / "llama"), 0
    for page in [*first, *(page for page in PAGES if page not in first)]:
        for program, *arguments in commands_of(page):
            if program == "demogen":
                run_briefly(arguments, llama, capsys)
                ran += 1
            elif program == "python" and arguments[0].startswith("examples/"):
                make_data(*arguments)
            else:
                named = [word for word in arguments if word.endswith((".py", ".yaml", ".sh"))]
                assert all((ROOT / word).is_file() for word in named), arguments
    assert ran > 30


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


def test_the_tables_are_those_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr("sys.argv", ["tables.py", "--check"])
    runpy.run_path(str(ROOT / "benchmarks" / "tables.py"), run_name="__main__")  # exits if one is stale
