"""A user who has only `transformers` and `torch`. Run as: stranger.py FOLDER HUB_ID QUERIES."""

import json
import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(("modeling_demogen", "demogen", "datasets", "accelerate", "pyarrow")))


def main(folder, repo_id, queries_file):
    from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoProcessor, pipeline

    queries = [json.loads(line) for line in Path(queries_file).read_text().splitlines()]
    local = pipeline("demogen", model=folder, trust_remote_code=True, device="cpu")
    remote = pipeline("demogen", model=repo_id, trust_remote_code=True, device="cpu")
    answers = {"folder": local(queries), "hub": remote(queries)}

    remote.save_pretrained("from-pipeline")
    again = AutoModel.from_pretrained("from-pipeline", trust_remote_code=True)
    again.save_pretrained("from-model", push_to_hub=True, repo_id="stranger/copy")
    copy = pipeline("demogen", model="stranger/copy", trust_remote_code=True, device="cpu")
    answers |= {"from-pipeline": again.predict(queries), "stranger/copy": copy(queries)}

    local.model.bootstrap.save_pretrained("part")
    local.model.processor.save_pretrained("part")
    processor = AutoProcessor.from_pretrained("part", trust_remote_code=True)
    part = AutoModelForSeq2SeqLM.from_pretrained("part", trust_remote_code=True)
    drafts = [processor.decode_actions(row) for row in part.generate(**processor(queries))]
    print(json.dumps({"answers": answers, "drafts": drafts, "one": local(queries[0])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
