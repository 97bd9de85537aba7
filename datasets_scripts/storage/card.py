"""A data set's README.md. Its header is also how `datasets.load_dataset` finds the splits."""

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, WORLDS, World, origin
from modeling_demogen.markdown import plain_text

CARD = "README.md"

_PAPER = "Generating Demonstrations for In-Context Compositional Generalization in Grounded Language Learning"
_COLUMNS = {
    "id": "names the example; no model reads it",
    "instruction": "the command, in words",
    "state": "a list of entities with named attributes; where they have positions, the first is the agent",
    "actions": "the answer, as text or as a list of actions",
    "accepted": "every answer that counts as right",
    "target": "the cell of the object that the instruction refers to; no model reads it",
    ORIGINAL_INSTRUCTION: "the instruction before it was paraphrased; no model reads it",
    "template": "the sentence pattern of the paraphrase; no model reads it",
    "image": "the state as a picture, which models read in its place",
    "supports": "demonstrations for the query, best first",
}
_TEMPLATE = """---
{{ card_data }}
---

# {{ title }}

Instructions, states and action sequences, written by DemoGen.

## Usage

```python
from datasets import load_dataset

data = load_dataset("PATH_OR_HUB_ID")
```

`demogen run --data PATH_OR_HUB_ID` trains on it, and `demogen data check PATH_OR_HUB_ID` audits it.

## Splits

| Split | Examples | Holds |
|---|--:|---|
{% for split, size, summary in splits %}| `{{ split }}` | {{ size }} | {{ summary }} |
{% endfor %}
## Columns

{% for column, meaning in columns %}- {{ column }}: {{ meaning }}
{% endfor %}
## Provenance

{{ about }}

Content hash: `{{ content_hash }}`
{% if departures %}
These are not the published examples. They come from DemoGen's generator, which departs from the original:

{% for departure in departures %}- {{ departure }}
{% endfor %}{% endif %}
## Licence and credit

{{ credit }}

DemoGen implements the method of Sam Spilsbury, Pekka Marttinen and Alexander Ilin:
"{{ paper }}", EMNLP 2024.
"""


def has_other_splits(world: World, about: dict[str, Any], splits: Collection[str]) -> bool:
    """Whether an original generator's file withholds none of the benchmark's combinations."""
    return is_from_original(about) and not any(split in world.rules for split in splits)


def is_from_original(about: dict[str, Any]) -> bool:
    return str(origin(about).get("source")).startswith("original ")


def card_text(
    *,
    name: str,
    world: str | None,
    content_hash: str,
    about: dict[str, Any],
    sizes: dict[str, int],
    files: dict[str, dict[str, str]],
    schema: pa.Schema,
) -> str:
    from huggingface_hub import DatasetCard, DatasetCardData

    known = WORLDS.get(world or "")
    config = {
        "config_name": "default",
        # `datasets` keys its cache by this header and not by the files, so the header must change with them.
        "description": f"content hash {content_hash}",
        "data_files": [{"split": split, "path": list(shards)} for split, shards in files.items()],
    }
    header = DatasetCardData(
        pretty_name=" ".join(name.split()),
        license=known.licence if known else "unknown",
        tags=["demogen", "compositional-generalization"],
        configs=[config],
    )
    if "image" in schema.names:  # without its feature, a picture loads as a dictionary of bytes
        from datasets import DatasetInfo, Features, Image
        from datasets.info import DatasetInfosDict

        features = Features(Features.from_arrow_schema(schema) | {"image": Image()})
        DatasetInfosDict(default=DatasetInfo(features=features)).to_dataset_card_data(header)
    # A benchmark's generator can also make other splits, of which its summaries would be untrue.
    summaries = known.split_summaries if known and not has_other_splits(known, about, sizes) else {}
    card = DatasetCard.from_template(
        header,
        template_str=_TEMPLATE,
        title=plain_text(name),
        splits=[(split, f"{size:,}", summaries.get(split, "")) for split, size in sizes.items()],
        columns=[(plain_text(column), _COLUMNS.get(column, "an annotation")) for column in schema.names],
        # An indented block has no closing fence that the text inside could imitate.
        about="    " + json.dumps(about, indent=2, ensure_ascii=False).replace("\n", "\n    "),
        content_hash=content_hash,
        departures=known.departures if known and origin(about).get("source") == "generated" else (),
        credit=known.credit if known else "The examples keep the licence of the files that they came from.",
        paper=_PAPER,
    )
    return str(card)
