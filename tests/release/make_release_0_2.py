"""Write tests/fixtures/release-0.2. Run it with commit 2120035 installed, and with no other:

    python tests/release/make_release_0_2.py CHECKOUT_OF_2120035 SCRATCH OUT

The fixtures are never remade: this is the record of how they came to be.
"""

import contextlib
import copy
import json
import random
import runpy
import shutil
import sys
from pathlib import Path

import torch

import modeling_demogen
from demogen import cli
from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen import DemoGenModel

ANSWER = ("actions", "draft", "answered_by", "finished", "familiar", "rules", "referent")
EVIDENCE = ("supports", "dropped_supports", "analogy", "confidence", "warnings")


def small(width, **steps):
    flags = {"batch-size": 32, "warmup-steps": 10, "model.hidden-size": width, "model.num-attention-heads": 2}
    flags |= {"model.encoder-layers": 1, "model.decoder-layers": 1}
    return [
        f"--{stage}.{flag}={value}"
        for stage, count in steps.items()
        for flag, value in (flags | {"steps": count}).items()
    ]


SHORT = ["--icl.examples=32", "--bootstrap.max-output-tokens=24", "--icl.max-output-tokens=24"]
RUNS = {
    "words/run": [
        *("--data=words/data", "--limit=6", "--icl.examples=96"),
        *small(32, bootstrap=700),
        *small(16, generator=200, icl=200),
    ],
    "grid-run": [
        "--data-fraction=0.001",
        "--limit=1",
        *SHORT,
        *small(16, bootstrap=40, generator=40, icl=20),
    ],
    "kitchen/run": [
        *("--data=kitchen/data", "--limit=20", "--icl.examples=96"),
        *small(32, bootstrap=700),
        *small(16, generator=200, icl=200),
    ],
    "paper/run": [
        *("--preset=paper-small", "--data=words/data", "--limit=2", "--bootstrap.review-steps=0", *SHORT),
        *("--supports.samples=16", "--supports.count=3"),
        *small(16, bootstrap=150, generator=100, icl=60),
    ],
}
SUPPORTS = "supports demogen --model words/run --data words/data --splits dev test --limit 3"
PROMPT = "--prompt.state none --prompt.layout lines --prompt.repeats --prompt.no-chat"


def demogen(*arguments):
    cli.main(list(map(str, arguments)))


def write(path, entries):
    """JSON with one line for each entry."""
    path.parent.mkdir(exist_ok=True, parents=True)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text(f"{{\n{lines}\n}}\n")


def make_paths_relative(folder, base):
    """The one edit to what the release wrote."""
    for path in [*folder.rglob("*.json"), *folder.rglob("*.md")]:
        path.write_text(path.read_text().replace(f"{base}/", ""))


def import_data(checkout):
    toy = runpy.run_path(str(checkout / "tests/modeling/toy.py"))
    held_out = [text for texts in toy["HELD_OUT"].values() for text in texts[::4]]
    Path("text").mkdir()
    for split, texts in {"train": toy["TRAIN"] * 5, "dev": toy["TRAIN"][::10], "test": held_out}.items():
        lines = [f"IN: {text} OUT: {' '.join(toy['meaning'](text))}\n" for text in texts]
        Path("text", f"{split}.txt").write_text("".join(lines))
    demogen("data", "import", "text", "--out", "words/data")

    kitchen, rng = runpy.run_path(str(checkout / "examples/kitchen/make_data.py")), random.Random(0)
    Path("csv").mkdir()
    for split, size in {"train": 1500, "validation": 60, "test_fry_gently": 20}.items():
        rows = [kitchen["example"](split == "test_fry_gently", rng) for _ in range(size)]
        kitchen["write"](Path("csv", f"{split}.csv"), rows)
    columns = ["--instruction-column=request", "--state-column=counter", "--actions-column=steps"]
    demogen("data", "import", "csv", "--out", "kitchen/data", *columns)


def make_adapter(checkout):
    """On the base model and the rows of release 0.1's adapter."""
    shutil.copytree(checkout / "tests/fixtures/release-0.1/llm/base", "llm/base")
    shutil.copytree(checkout / "tests/fixtures/release-0.1/llm/data", "llm/data")
    learns = runpy.run_path(str(checkout / "tests/llm_eval/tiny.py"))["LEARNS"]
    common = ["--model", "llm/base", "--data", "llm/data"]
    demogen("llm", "train", *common, "--out", "llm/adapter", *PROMPT.split(), *learns)
    make_paths_relative(Path("llm/adapter"), Path.cwd())  # before the scores record a digest of its config
    margins = []

    def note_margin(module, _, output):
        if type(module).__name__ == "LlamaForCausalLM":
            margins.append(-output.logits.topk(2).values.diff().max().item())

    with torch.nn.modules.module.register_module_forward_hook(note_margin):
        demogen("llm", "evaluate", *common, "--adapter", "llm/adapter", "--out", "llm/scores")
    assert min(margins) > 1e-3, margins  # no token was near a tie


def is_near(one, other):
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_near(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_near, one, other))
    return abs(one - other) < 0.011 if isinstance(one, float) else one == other


def clear_answers(folder, rows):
    """The records that survive noise in the weights, a thousand times as large as rounding.

    All keep their answer. Every fourth keeps its evidence too, and the losses of the models.
    """
    bundle = DemoGenModel.from_pretrained(folder)
    queries = [{key: row[key] for key in ("id", "instruction", "state") if row.get(key)} for row in rows]
    records, trials = bundle.predict(queries), []
    for number in range(3):
        shaken = copy.deepcopy(bundle)
        torch.manual_seed(number)
        with torch.no_grad():
            for weight in shaken.parameters():
                weight.mul_(1 + 1e-4 * torch.randn_like(weight))
        trials.append(shaken.predict(queries))
    cases, right = {}, 0
    for row, query, record, *others in zip(rows, queries, records, *trials, strict=True):
        if all(is_near(record, other) for other in others):
            case = {"query": query, "answer": {key: record[key] for key in ANSWER if key in record}}
            if len(cases) % 4 == 0:
                case["evidence"] = {key: record[key] for key in EVIDENCE}
                plain = query | {"actions": record["draft"]}
                with contextlib.suppress(modeling_demogen.InputError), torch.no_grad():  # a taught word
                    case["loss"] = bundle.bootstrap(**bundle.processor(plain)).loss.item()
            cases[str(len(cases))], right = case, right + (record["actions"] == row["actions"])
    warnings = {warning for record in records for warning in record["warnings"]}
    print(f"{folder}: {len(cases)} of {len(rows)} are clear, {right} right; {warnings}", file=sys.stderr)
    return cases


def make_answers(checkout, out):
    data = build_dataset("gscan", "queries", seed=3, fraction=0.002)
    grid = [row for split in "abcdefgh" for row in data.rows(f"test_{split}", limit=4, seed=0)]
    tugged = [row | {"instruction": row["instruction"].replace("pull", "tug")} for row in grid[::2]]
    words, kitchen = open_dataset("words/data"), open_dataset("kitchen/data")
    sentences = [*words.rows("dev", limit=6, seed=0), *words.rows("test", limit=18, seed=0)]
    meals = [*kitchen.rows("dev", limit=6, seed=0), *kitchen.rows("test_fry_gently", limit=10, seed=0)]
    asked = {
        "gscan": ("gscan", grid),
        "gscan-paper": (checkout / "checkpoints/gscan-paper", grid),
        "taught": ("taught", [row for row in tugged if "tug" in row["instruction"]]),
        "words": ("words/run/model", sentences),
        "kitchen": ("kitchen/run/model", meals),
        "paper": ("paper/run/model", sentences[::2]),
    }
    for name, (folder, rows) in asked.items():
        write(out / "answers" / f"{name}.json", clear_answers(folder, rows))
    stored = ["words/data", "words/supports", "words/run/supports", "kitchen/data", "grid-run/data"]
    samples = {
        name: {"sizes": data.sizes, "sample": list(data.rows("dev", limit=2, seed=0))}
        for name, data in zip(stored, map(open_dataset, stored), strict=True)
    }
    write(out / "answers" / "data.json", samples)


def main(checkout, scratch, out):
    assert Path(modeling_demogen.__file__).is_relative_to(checkout), "install that checkout first"
    no_code = shutil.ignore_patterns("*.py", ".*", "__pycache__")
    scratch.mkdir(exist_ok=True)
    with contextlib.chdir(scratch):
        if not Path("gscan").exists():
            import_data(checkout)
            make_adapter(checkout)
            shutil.copytree(checkout / "checkpoints/gscan", "gscan")
            demogen(
                "teach", "gscan", "--examples", checkout / "docs/images/new-verb.jsonl", "--out", "taught"
            )
        for folder, options in RUNS.items():
            demogen("run", *options, "--out", folder)
        demogen(*SUPPORTS.split(), "--out", "words/supports")
        write(out / "commands.json", {"runs": RUNS, "supports": SUPPORTS.split()})
        make_answers(checkout, out)
        whole = ["words", "grid-run", "gscan", "taught", "kitchen/data", "llm/adapter", "llm/scores"]
        for name in [*whole, "kitchen/run/model", "paper/run/model"]:
            shutil.copytree(name, out / name, ignore=no_code)
    for path in [path for path in (out / "taught").rglob("*") if path.is_file()]:  # keep what differs
        if path.read_bytes() == (out / "gscan" / path.relative_to(out / "taught")).read_bytes():
            path.unlink()
    make_paths_relative(out, scratch)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
