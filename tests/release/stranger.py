"""A user who has only `transformers` and `torch`. Its argument is JSON: each folder, with its queries."""

import json
import sys

sys.modules.update(dict.fromkeys(("modeling_demogen", "demogen", "datasets", "accelerate", "pyarrow")))


def answers(folder, queries):
    from transformers import pipeline

    return pipeline("demogen", model=folder, trust_remote_code=True, device="cpu")(queries)


if __name__ == "__main__":
    print(json.dumps([answers(*asked) for asked in json.loads(sys.argv[1]).items()]))
