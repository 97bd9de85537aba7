"""A saved model's README.md, written from its config alone so that any later save can write it again."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from jinja2 import Template

from .held_text import held_by, is_ours
from .hub import CARD as CARD
from .hub import KINDS
from .markdown import ANY_SOURCE, one_line, plain_text
from .rules import priors_of

CODE_NOTICE = (
    "The .py files here are DemoGen's code: copyright the DemoGen authors, under the Apache License 2.0\n"
    "(https://www.apache.org/licenses/LICENSE-2.0). It does not cover the weights or any other file."
)

_MARK = "<!-- DemoGen rewrites this card at every save. Delete this line to keep your edits. -->"
_PURPOSES = {
    "demogen": "It answers an instruction, and gives the demonstrations that led to its answer.",
    "demogen-generator": "It writes instructions that are near a query and make sense in its state.",
    "demogen-bootstrap": "It answers an instruction in a state, with no supports.",
    "demogen-icl": "It composes a query's answer from the query's supports.",
}
_NOT_SETTINGS = {
    "architectures",
    "auto_map",
    "custom_pipelines",
    "part_files",
    "results",
    "transformers_version",
}
_TRAINING_TEXT = {"rules"}
_TEMPLATE = """---
{{ card_data }}
---
{{ mark }}

# {{ title }}

A DemoGen {{ kind }}. {{ purpose }}

## Usage

```python
{% if not is_bundle -%}
from transformers import AutoModelForSeq2SeqLM, AutoProcessor

# The processor is the one that this model was trained with, saved beside it.
processor = AutoProcessor.from_pretrained("{{ source }}", trust_remote_code=True)
model = AutoModelForSeq2SeqLM.from_pretrained("{{ source }}", trust_remote_code=True)
tokens = model.generate(**processor(record))
processor.{{ decode }}(tokens[0])
{% elif needs_supports -%}
from transformers import AutoModel

model = AutoModel.from_pretrained("{{ source }}", trust_remote_code=True)
model.answer([query], [supports])  # this bundle does not write its own supports
{% else -%}
from transformers import pipeline

answer = pipeline("demogen", model="{{ source }}", trust_remote_code=True)
{% if reads_states -%}
answer({"instruction": instruction, "state": state})["actions"]
{% else -%}
answer({"instruction": instruction})["text"]  # add a "state" if its task has one
{% endif -%}
{% endif -%}
```

A state is a list of entities with named attributes. After `import modeling_demogen`, the installed code is
used, and `trust_remote_code` is not needed.
{% if is_bundle %}
| Part | Name |
|---|---|
{% for role, names in roles %}| {{ role }} | {{ listed(names) }} |
{% endfor %}{% endif %}{% if plug_ins %}
It loads only where these plug-ins are installed: {{ listed(plug_ins) }}.
{% endif %}{% if retrieves %}
It retrieves its supports, which needs `faiss-cpu` and `sentence-transformers`.
{% endif %}
## Text that it holds

{% if benchmark -%}
It was trained on {{ plain(benchmark) }}, a generated benchmark, whose words and phrases are in its files.
{%- else -%}
Its files hold common words and phrases of its training data, and its weights may have memorised others.
{%- endif %}
{% if held %}
These files also hold text from which rows of a user's data may be read:

{% for name, what in held.items() %}- {{ plain(name) }}: {{ what }}
{% endfor %}{% endif %}{% if is_bundle %}
## Results

{% if results -%}
{% if results.oracle or results.leaks %}**These figures are no fair test of the method:** see the list below.

{% endif -%}
Exact match on {{ plain(results.data.name) }}, from one training seed.
{%- if results.sample and results.sample.limit %} Larger splits were sampled at random.{% endif %}

| Split | Examples | Exact match | 95% interval | Solver alone |
|---|--:|--:|--:|--:|
{% for row in rows %}| {{ row | join(" | ") }} |
{% endfor %}
- Oracle (supports that use the world's rules): {{ "**yes**" if results.oracle else "no" }}
- Leaks (ways in which answers reached the model): {{ listed(results.leaks) }}
- Priors beyond the paper's method: {{ listed(results.priors) }}
{% if results.rules %}- The prior of the taught rules: {{ plain(priors_of(results.rules)) }}
{% endif %}{% else -%}
None are recorded for these weights and settings. `demogen evaluate {{ source }} --data DIR` measures them,
and with `--record` writes them here.
{% if oracle %}
**This bundle was trained on an oracle's supports,** which use the world's rules.
{% endif %}{% endif %}{% endif %}
## Settings

{{ settings }}

## Provenance

{{ provenance }}

## Licence and credit

The model's licence is the one in this card's header, if that names one.
{{ code_notice }}
{% for name, base, stated in bases %}
Its part {{ plain(name) }} is a fine-tune of {{ plain(base) }}, whose conditions apply to it
{%- if stated.license %} (licence: {{ plain(stated.license_name or stated.license) }}){% endif %}.
The licence files of that model, if it has any, are in `parts/{{ plain(name) }}/`.
{% if stated.credit %}
{{ plain(stated.credit) }}
{% endif %}{% endfor %}
DemoGen implements the method of Sam Spilsbury, Pekka Marttinen and Alexander Ilin: "Generating Demonstrations
for In-Context Compositional Generalization in Grounded Language Learning", EMNLP 2024.
This model is not theirs.

gSCAN, the benchmark that the method was designed for, is by Laura Ruis, Jacob Andreas, Marco Baroni, Diane
Bouchacourt and Brenden M. Lake: "A Benchmark for Systematic Generalization in Grounded Language
Understanding", NeurIPS 2020.
{% if results and results.credit %}
From the card of the data set: {{ plain(results.credit) }}
{% endif %}
"""


@cache
def _template() -> Template:
    """Compiling it takes a third of a save's time."""
    return Template(_TEMPLATE)


def is_users_card(path: Path) -> bool:
    return path.is_file() and _MARK.encode() not in path.read_bytes()


def card_text(model: Any, source: str = ANY_SOURCE, tags: Sequence[str] = ()) -> str:
    """The card of any of our models. `source` is the name by which its usage example loads it."""
    config = model.config.to_diff_dict()
    model_type, results = config["model_type"], config.get("results")
    is_bundle, kind = model_type == "demogen", KINDS.get(model_type, "model")
    title = f"DemoGen {kind}" + (f" for {results['data']['name']}" if results else "")
    parts = getattr(model, "parts", {})
    bases = [
        (
            name,
            getattr(part, "base_model", None) or "a pretrained model",
            getattr(part, "base_licence", None) or {},
        )
        for name, part in parts.items()
        if hasattr(part, "base_model")
    ]
    header = ModelCardData(
        model_name=one_line(title),
        # The Hub refuses a path here.
        base_model=[base for _, base, _ in bases if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", base)] or None,
        library_name="transformers",
        tags=list(dict.fromkeys(["demogen", "compositional-generalization", *map(one_line, tags)])),
        metrics=["exact_match"] if results else None,
        eval_results=_eval_results(results) if results else None,
    )
    modules = [model, *(module for part in parts.values() for module in part.modules())]
    weights = {id(weight): weight.numel() for module in modules for weight in module.parameters()}
    solver, proposers, composers = model.part_names if is_bundle else (None, [], [])
    provenance = {"parameters": sum(weights.values()), "transformers": config["transformers_version"]}
    if results:
        provenance |= {
            name: results[name]
            for name in ("data", "model", "seed", "sample", "versions", "machine", "settings")
            if name in results
        }
    return _template().render(
        card_data=header.to_yaml(),
        mark=_MARK,
        title=plain_text(title),
        kind=kind,
        purpose=_PURPOSES.get(model_type, ""),
        source=source,
        is_bundle=is_bundle,
        needs_supports=is_bundle and model.needs_given_supports,
        retrieves=is_bundle and model.retriever is not None,
        reads_states=is_bundle and model.processor and model.processor.model_sizes()["attribute_kinds"],
        roles=[("Solver", [solver]), ("Proposers", proposers), ("Composers", composers)],
        plug_ins=[name for name, part in parts.items() if not is_ours(type(part))],
        benchmark=model.provenance.benchmark,
        held=held_by(model),
        bases=bases,
        code_notice=CODE_NOTICE,
        decode="decode_words" if model_type == "demogen-generator" else "decode_actions",
        oracle=config.get("oracle"),
        results=results,
        rows=results and [row for split, scores in results["splits"].items() for row in _rows(split, scores)],
        priors_of=priors_of,
        settings=_block(
            {name: value for name, value in config.items() if name not in _NOT_SETTINGS | _TRAINING_TEXT}
        ),
        provenance=_block(provenance),
        plain=plain_text,
        listed=lambda names: plain_text(", ".join(names or ["none"])),
    )


def _eval_results(results: Mapping[str, Any]) -> list[EvalResult]:
    # The Hub shows these figures apart from the card, so each must carry its own caveats.
    caveats = ["oracle"] * bool(results.get("oracle")) + [
        f"leak: {leak}" for leak in results.get("leaks", ())
    ]
    data = results["data"]
    return [
        EvalResult(
            task_type="other",
            task_name="Grounded instruction following",
            dataset_type=data.get("world") or "custom",
            dataset_name=one_line(data["name"]),
            dataset_split=split,
            dataset_revision=data.get("content_hash"),
            metric_type="exact_match",
            metric_name=_metric_name([*caveats, *["taught rules"] * ("prior" in scores)]),
            metric_value=scores["exact_match"],
        )
        for split, scores in results["splits"].items()
    ]


def _metric_name(caveats: Sequence[str]) -> str:
    return one_line(f"Exact match ({', '.join(caveats)})" if caveats else "Exact match")


def _rows(split: str, scores: Mapping[str, Any]) -> list[list[str]]:
    """A split's row, then its row without the taught rules, and that of its unseen templates."""
    without, unseen = scores.get("exact_match_without_rules"), scores.get("unseen_template")
    rows = {split: scores}
    if without is not None:
        rows = {
            f"{split}, with taught rules": scores,
            f"{split}, without them": {"examples": scores["examples"], "exact_match": without},
        }
    if unseen and unseen["examples"]:
        rows[f"{split}, unseen templates"] = unseen
    return [_row(label, found) for label, found in rows.items()]


def _row(label: str, scores: Mapping[str, Any]) -> list[str]:
    alone = scores.get("bootstrap_exact_match")
    return [
        plain_text(label),
        f"{scores['examples']:,}",
        f"{scores['exact_match']:.3f}",
        " to ".join(f"{end:.3f}" for end in scores.get("interval", ())),
        "" if alone is None else f"{alone:.3f}",
    ]


def _block(content: Mapping[str, Any]) -> str:
    """One entry a line. An indented block has no closing fence that the text inside could imitate."""
    return "\n".join(
        f"    {one_line(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in content.items()
    )
