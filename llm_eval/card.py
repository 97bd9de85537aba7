"""The README.md of an adapter, or of a model that one was merged into."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from modeling_demogen.markdown import ANY_SOURCE, plain_text

_TEMPLATE = """---
{{ card_data }}
---

# DemoGen {{ "language model" if merged else "LoRA adapter" }} for {{ data }}

{{ base }}, fine-tuned to answer an instruction in a state with a sequence of actions,
{{ "without supports" if strategy == "none" else "given supports from the strategy " ~ strategy }}.
{% if oracle %}
**Oracle:** its supports came from the world's rules.
{% endif %}{% if leaks %}
**Leak:** {{ leaks }}. Its figures are no fair test.
{% endif %}
## Usage

```python
{% if merged -%}
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("{{ source }}")
{%- else -%}
from peft import AutoPeftModelForCausalLM

model = AutoPeftModelForCausalLM.from_pretrained("{{ source }}")
{%- endif %}
```

It expects DemoGen's prompts, with the settings listed below. This scores it with them:

```sh
demogen llm evaluate {{ "--model" if merged else "--adapter" }} {{ source }} --data DIR
```

## Training

The loss covered only the answers. The paper gives no LoRA settings, so these are not the paper's.
{% if last.dev_loss is defined %}
On {{ dev_examples }} dev examples, the last checkpoint had an answer loss of {{ "%.3f" % last.dev_loss }} and
an exact match of {{ "%.3f" % last.dev_exact_match }}.
{% endif %}
{{ settings }}

## Licence and credit

The base model's licence applies, and so does that of the data.
Its licence files, if it has any, are beside this card.

The method is that of Appendix O in Sam Spilsbury, Pekka Marttinen and Alexander Ilin: "Generating
Demonstrations for In-Context Compositional Generalization in Grounded Language Learning", EMNLP 2024.
"""


def card_text(notes: dict[str, Any], merged: bool) -> str:
    base = Path(notes["model"]["name"])
    header = ModelCardData(
        base_model=None if base.is_absolute() else notes["model"]["name"],  # the Hub refuses a path here
        library_name="transformers" if merged else "peft",
        pipeline_tag="text-generation",
        tags=["demogen", "compositional-generalization", "lora"],
    )
    shown = {name: notes[name] for name in ("prompt", "training", "seed", "counts", "data")}
    card = ModelCard.from_template(
        header,
        template_str=_TEMPLATE,
        merged=merged,
        source=ANY_SOURCE,
        base=plain_text(base.name if base.is_absolute() else notes["model"]["name"]),
        data=plain_text(notes["data"]["name"]),
        strategy=plain_text(notes["supports"]["strategy"]),
        oracle=notes["supports"]["oracle"],
        leaks=plain_text(", ".join(notes["supports"]["leaks"])),
        last=notes["curve"][-1],
        dev_examples=notes["counts"]["dev_examples"],
        # An indented block has no closing fence that the text inside could imitate.
        settings="    " + json.dumps(shown, indent=2, ensure_ascii=False).replace("\n", "\n    "),
    )
    return str(card)
