"""Write tests/fixtures/release-0.1. Run it with commit e96adae installed, and with no other:

    python tests/release/make_release_0_1.py CHECKOUT_OF_E96ADAE OUT

The fixtures are never remade: this is the record of how they came to be. It uses that commit's internals.
"""

import contextlib
import copy
import io
import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import modeling_demogen
from demogen import cli
from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.storage import open_dataset
from modeling_demogen import DemoGenModel

STAGES = ("bootstrap", "generator", "icl")
STEPS, STOP = 42, 40
SMALL = {
    "steps": STEPS,
    "checkpoint-every": STOP,
    "warmup-steps": 5,
    "batch-size": 16,
    "model.hidden-size": 16,
    "model.num-attention-heads": 2,
    "model.encoder-layers": 1,
    "model.decoder-layers": 1,
}
# The default preset and system, made small. format-1 has the tiny preset, which is another recipe.
RUN = [
    *("--data-fraction=0.001", "--limit=2", "--icl.examples=32", "--supports.count=3"),
    *("--bootstrap.max-output-tokens=24", "--icl.max-output-tokens=24"),
    *(f"--{stage}.{flag}={value}" for stage in STAGES for flag, value in SMALL.items()),
]
SUPPORTS = "supports heuristic --data run/data --out supports --splits dev test_h --limit 3".split()  # noqa: SIM905
LLM_PROMPT = ["--prompt.state", "short", "--prompt.system", "Be brief.", "--prompt.rename", "turn left=left"]
ANSWER_KEYS = ("actions", "draft", "answered_by", "finished", "rules")
QUERY_KEYS = ("id", "instruction", "state")


def write(path, content):
    """JSON with one line for each entry."""
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, dict):
        text = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in content.items())
        path.write_text(f"{{\n{text}\n}}\n")
    else:
        path.write_text("[\n" + ",\n".join(map(json.dumps, content)) + "\n]\n")


def demogen(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        cli.main(list(map(str, arguments)))
    return printed.getvalue()


def make_run(out):
    demogen("run", *RUN, "--out", "run")
    demogen(*SUPPORTS)
    write(out / "commands.json", {"run": RUN, "supports": SUPPORTS})
    rows = {name: open_dataset(name) for name in ("run/data", "run/supports", "supports")}
    samples = {
        name: {"sizes": data.sizes, "sample": list(data.rows("dev", limit=2, seed=0))}
        for name, data in rows.items()
    }
    write(out / "answers" / "data.json", samples)


def make_adapter(checkout):
    tiny = runpy.run_path(str(checkout / "tests" / "llm_eval" / "tiny.py"))
    tiny["save_llama"]("llm/base")
    Path("rows").mkdir()
    for split in ("train", "dev"):
        Path("rows", f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tiny["ROWS"]))
    demogen("data", "import", "rows", "--out", "llm/data")
    common = ["--model", "llm/base", "--data", "llm/data"]
    demogen("llm", "train", *common, "--out", "llm/adapter", *LLM_PROMPT, *tiny["LEARNS"])
    margins = []

    def note_margin(module, _, output):
        if type(module).__name__ == "LlamaForCausalLM":
            margins.append(-output.logits.topk(2).values.diff().max().item())

    with torch.nn.modules.module.register_module_forward_hook(note_margin):
        demogen("llm", "evaluate", *common, "--adapter", "llm/adapter", "--out", "llm/scores")
    assert min(margins) > 1e-3, margins  # no token was near a tie


def answers_of(bundle, queries, seed=None):
    return [{key: one[key] for key in ANSWER_KEYS if key in one} for one in bundle.predict(queries, seed)]


def clear_answers(folder, rows, seeds):
    """The answers that survive noise in the weights, a thousand times as large as rounding, and `seeds`."""
    bundle = DemoGenModel.from_pretrained(folder)
    queries = [{key: row[key] for key in QUERY_KEYS} for row in rows]
    answers, trials = answers_of(bundle, queries), []
    for number, seed in enumerate(seeds):
        shaken = copy.deepcopy(bundle)
        torch.manual_seed(number)
        with torch.no_grad():
            for weight in shaken.parameters():
                weight.mul_(1 + 1e-4 * torch.randn_like(weight))
        trials.append(answers_of(shaken, queries, seed))
    kept = [
        {"query": query, "answer": answer}
        for query, answer, *others in zip(queries, answers, *trials, strict=True)
        if all(other == answer for other in others)
    ]
    print(f"{folder}: {len(kept)} of {len(queries)} answers are clear", file=sys.stderr)
    for case in kept[:: len(kept) // 3]:
        record = bundle.predict(case["query"])
        plain = case["query"] | {"actions": record["draft"]}
        supported = plain | {"supports": record["supports"][:2]}
        if "rules" not in record:
            with torch.no_grad():
                case["losses"] = [
                    {"part": part, "record": one, "loss": model(**bundle.processor(one)).loss.item()}
                    for part, model, one in [
                        ("bootstrap", bundle.bootstrap, plain),
                        ("icl", bundle.icl, supported),
                    ]
                ]
    return kept


def make_answers(checkout, out):
    data = build_dataset("gscan", "queries", seed=3, fraction=0.002)
    rows = [row for split in "abcdefgh" for row in data.rows(f"test_{split}", limit=5, seed=0)]
    write(out / "answers" / "gscan.json", clear_answers(out / "gscan", rows, [1, 2, 3]))
    for name, run in {"run": Path("run"), "format-1": checkout / "tests/fixtures/format-1"}.items():
        files = sorted((run / "predictions").glob("*.jsonl"))
        stored = [json.loads(line) for path in files for line in path.read_text().splitlines()]
        write(out / "answers" / f"{name}.json", clear_answers(run / "model", stored, [None] * 4))


def main(checkout, out):
    assert Path(modeling_demogen.__file__).is_relative_to(checkout), "install that checkout first"
    out.mkdir(parents=True)
    shutil.copytree(
        checkout / "checkpoints/gscan", out / "gscan", ignore=shutil.ignore_patterns("*.py", "__pycache__")
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make_adapter(checkout)
        make_run(out)
        make_answers(checkout, out)
        for name in ("run", "supports", "llm"):
            shutil.copytree(name, out / name, ignore=shutil.ignore_patterns("*.py", ".*"))
        for path in [*out.rglob("*.json"), *out.rglob("*.md")]:  # the one edit: paths become relative
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
