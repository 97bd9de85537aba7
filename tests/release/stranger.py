"""A user who has only `transformers` and `torch`. Run as: stranger.py QUERIES FOLDER [FOLDER ...]."""

import json
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(("modeling_demogen", "demogen", "datasets", "accelerate", "pyarrow")))


def main(queries_file, *folders):
    from transformers import pipeline

    queries = json.loads(Path(queries_file).read_text())
    loaded = [pipeline("demogen", model=folder, trust_remote_code=True, device="cpu") for folder in folders]
    print(json.dumps([answer(queries) for answer in loaded]))


if __name__ == "__main__":
    main(*sys.argv[1:])
