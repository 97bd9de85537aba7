"""Whether a bundle's supports help a language model that is not fine-tuned, beside BM25's and random pairs.

python benchmarks/prompts.py RUN [--model ID] [--rows N] [--tokens N]

Each prompt takes the best pairs that fit in the same number of tokens. An answer is right if each of its
tokens, and then the line break, is the model's likeliest. That is greedy decoding, in one pass.
"""

import argparse
import math
import random
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from measure import read, record

from demogen.datasets_scripts.runtime.processes import progress
from demogen.datasets_scripts.storage import open_dataset
from demogen.llm_eval.examples import Example
from demogen.llm_eval.language_model import open_language_model
from demogen.llm_eval.objective import answer_objective
from demogen.loading import load_bundle
from modeling_demogen.pieces import words_of
from modeling_demogen.prompting import Prompting

OFFERED = 16
K1, B = 1.5, 0.75


def bm25(rows):
    documents = [Counter(words_of(row["instruction"].lower())) for row in rows]
    having = Counter(word for document in documents for word in document)
    mean = np.mean([document.total() for document in documents])

    def score(words, document):
        damping = K1 * (1 - B + B * document.total() / mean)
        rarity = (math.log((len(rows) + 1) / (having[word] + 0.5)) for word in words)
        return sum(
            idf * document[w] * (K1 + 1) / (document[w] + damping)
            for idf, w in zip(rarity, words, strict=True)
        )

    def search(instruction):
        scores = [score(words_of(instruction.lower()), document) for document in documents]
        return [rows[number] for number in np.argsort(scores)[::-1][:OFFERED]]

    return search


def interval(differences):
    """95%, by resampling the rows."""
    means = np.random.default_rng(0).choice(differences, (10_000, len(differences))).mean(1)
    return np.quantile(means, [0.025, 0.975]).round(3).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, default=120)
    parser.add_argument("--tokens", type=int, default=192)
    options = parser.parse_args()
    data, bundle = open_dataset(read(options.run / "settings.json")["data"]), load_bundle(str(options.run))
    train = list(
        {row["instruction"]: row for row in data.rows("train", columns=["instruction", "actions"])}.values()
    )
    rows = data.take(options.split, data.sample(options.split, options.rows, 0).tolist()).to_pylist()
    queries, search = [{"instruction": row["instruction"]} for row in rows], bm25(train)
    offered = {
        "ours": [found["supports"] for found in bundle.prompt(queries, count=OFFERED)],
        "bm25": [search(query["instruction"]) for query in queries],
        "random": [random.Random(number).sample(train, OFFERED) for number in range(len(queries))],
    }
    own = [
        found["actions"] == row["actions"] for found, row in zip(bundle.predict(queries), rows, strict=True)
    ]

    base = open_language_model(options.model)
    model, encode = base.load(torch.float32, torch.device("cpu")), base.tokenizer.encode
    score = answer_objective(model.get_output_embeddings(), 1).score

    def attempt(row, ranked):
        def text(supports):
            return Prompting().written({"instruction": row["instruction"]}, supports, data.separator)[
                "prompt"
            ]

        shown = []
        for pair in ranked:
            if (
                pair["instruction"] != row["instruction"]
                and len(encode(text([*shown, pair]))) <= options.tokens
            ):
                shown.append(pair)
        asked = len(encode(text(shown)))
        answered = f"{text(shown)} {data.separator.join(row['actions'])}"
        tokens = encode(f"{answered}\n\nInput:")[: len(encode(answered)) + 1]
        scores = score(model, [Example(np.array(tokens), len(tokens) - asked)])
        generated = sum("confidence" in pair for pair in shown)
        return scores["dev_exact_match"], scores["dev_loss"], asked, len(shown), generated

    found = {}
    with progress("prompts", total=len(rows) * len(offered)) as bar:
        for name, lists in offered.items():
            outcomes = []
            for row, ranked in zip(rows, lists, strict=True):
                outcomes.append(attempt(row, ranked))
                bar.update()
            found[name] = np.array(outcomes)
    names = ("exact_match", "answer_loss", "prompt_tokens", "pairs", "generated_pairs")
    lead = found["ours"][:, 0] - found["bm25"][:, 0]
    figures = {
        "data": data.name,
        "split": options.split,
        "rows": len(rows),
        "language_model": options.model,
        "bundle": {"parts": list(bundle.parts), "exact_match": round(float(np.mean(own)), 3)},
        "supports": {
            name: dict(zip(names, table.mean(0).round(3).tolist(), strict=True))
            | {"interval": interval(table[:, 0])}
            for name, table in found.items()
        },
        "lead_over_bm25": {"mean": round(lead.mean(), 3), "interval": interval(lead)},
        "cpu_seconds": round(time.process_time()),
    }
    record("prompts", figures)


if __name__ == "__main__":
    main()
