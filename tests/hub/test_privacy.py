"""Nothing leaves unasked: a user's rows, a test split's text, local paths, and a licence."""

import json
import re
import shutil
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi, ModelCard

from demogen.datasets_scripts.storage import open_dataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.evaluation.scoring import evaluate
from demogen.loading import attach_results, load_bundle
from demogen.train.provenance import note_provenance
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.held_text import Provenance, held_by, held_by_processor
from modeling_demogen.parts import Part
from modeling_demogen.pushing import upload
from modeling_demogen.rules import Synonym
from tests import helpers
from tests.release.stored import BUNDLES

COMMON = [{"instruction": f"{verb} twice", "actions": [verb] * 2} for verb in ("hop", "run")]


def imported(demogen, tmp_path, rows):
    (tmp_path / "rows").mkdir()
    for split, some in (("train", rows), ("dev", rows[:2])):
        (tmp_path / "rows" / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in some))
    demogen("data", "import", tmp_path / "rows", "--out", tmp_path / "own")
    return open_dataset(tmp_path / "own")


@pytest.mark.parametrize(
    ("marked", "file", "count"),
    [
        ({"instruction": "hop zelda"}, "tokenizer.json", "1 word"),
        ({"actions": ["555-0134", "555-0135"]}, "action_tokenizer/tokenizer.json", "2 actions"),
        ({"state": [{"owner": "zelda"}]}, "processor_config.json", "1 value"),
        ({}, None, None),
    ],
)
def test_a_rare_entry_of_any_vocabulary_is_counted(demogen, tmp_path, marked, file, count):
    rows = [row | {"state": [{"owner": "shop"}]} for row in COMMON * 5]
    data = imported(demogen, tmp_path, [*rows, rows[0] | marked])
    processor = learn_processor(data, max_run=1)
    model = SimpleNamespace(children=list, provenance=None)
    note_provenance(model, data, processor)
    expected = {file: f"{count}, found in fewer than 5 rows"} if file else {}
    assert held_by_processor(processor, model.provenance) == expected


def test_of_a_text_bundle_every_file_with_a_marked_row_is_named(hub, demogen, tmp_path):
    marks = ("zelda", "quimby@example.org", "5550134")
    rows = [
        {"instruction": f"{verb} {name} {day}", "actions": f"{verb} ( {name} , {day} )"}
        for verb, name, day in product(("call", "meet"), ("ann", "bob", "cyd"), ("today", "soon", "later"))
    ]
    marked = [{"instruction": f"call {mark} today", "actions": f"call ( {mark} , today )"} for mark in marks]
    marked.append({"instruction": "call ann now", "actions": "call ( ann , xanadu )"})
    data = imported(demogen, tmp_path, rows + marked)
    demogen("run", "--data", data.folder, "--out", "run", "--recipe", "text", "--bootstrap.steps", 2)
    named = re.findall(r"(?m)^  (\S+): ", demogen("push", "run", "me/text", fails=True))
    assert "parts/copying/" in named  # for its hashes of the rare words
    demogen("push", "run", "me/text", "--share-examples")
    files = hub.files("me/text")
    holding = [n for n in files if re.search(b"zelda|quimby|5550134|xanadu", files[n].lower())]
    assert holding and [name for name in holding if not name.startswith(tuple(named))] == []
    assert not [name for name in files if bytes(tmp_path) in files[name]]
    assert all(line in files["README.md"].decode() for line in ("| Solver | copying |", '})["text"]'))
    assert DemoGenModel.from_pretrained("me/text").fingerprint() == load_bundle("run").fingerprint()


def test_a_stored_bundle_of_a_users_data_is_public_only_on_request(hub, demogen):
    folder = BUNDLES["words"]
    stored = json.loads((folder / "familiarity.json").read_text())
    error = demogen("push", folder, "me/words", fails=True)
    assert f"familiarity.json: {len(stored['exemplars'])} whole instruction" in error
    assert all(part in error for part in ("  tokenizer.json: ", "--share-examples"))
    for stage in ("bootstrap", "generator"):
        assert "tokenizer.json: " in demogen("push", folder.parent / stage, "me/words", fails=True)
    bundle = DemoGenModel.from_pretrained(folder)
    for holder in (bundle, bundle.bootstrap, bundle.processor):
        with pytest.raises(InputError, match="share_examples=True"):
            holder.push_to_hub("me/words")
    with pytest.raises(InputError, match="share_examples=True"):
        bundle.save_pretrained("saved", push_to_hub=True, repo_id="me/words")
    assert hub.repos == {}

    demogen("push", folder, "me/secret", "--private")
    demogen("push", folder, "me/secret")  # which is private already
    bundle.save_pretrained("saved", push_to_hub=True, repo_id="me/words", share_examples=True)
    assert "would be public" in demogen("push", folder, "me/words", fails=True)
    card = hub.files("me/words")["README.md"].decode()
    assert "- familiarity.json: " in card
    assert not [word for word in bundle.processor.words if f'"{word}"' in card]


def test_a_bundle_of_a_generated_benchmark_holds_only_what_a_user_added(hub, demogen):
    demogen("push", BUNDLES["run"].with_name("bootstrap"), "me/stage")
    DemoGenModel.from_pretrained(BUNDLES["gscan"]).push_to_hub("me/first")
    bundle = DemoGenModel.from_pretrained(helpers.TRAINED_BUNDLE)
    assert bundle.rules and held_by(bundle) == held_by(bundle.bootstrap) == {}
    bundle.processor.push_to_hub("me/processor")

    del bundle.config.results  # as teaching does
    bundle.set_rules([*bundle.rules, Synonym("zelda", stand_in="circle")])
    bundle.save_pretrained("taught")
    assert b"zelda" not in Path("taught/README.md").read_bytes()
    assert demogen("push", "taught", "me/taught", fails=True).splitlines()[1:-1] == [
        "  config.json: 1 taught rule, with the examples' phrase and actions"
    ]
    bundle.processor.tokenizer.add_tokens(["zelda"])
    assert "tokenizer.json" in held_by(bundle)


def test_training_on_a_benchmark_does_not_make_a_private_start_public(bundle, data):
    note_provenance(bundle, data, bundle.processor, start=DemoGenModel.from_pretrained(BUNDLES["words"]))
    assert bundle.provenance.benchmark is None


def test_a_folder_stays_public_when_scored_again_but_not_when_saved_over(data, tmp_path):
    folder = shutil.copytree(BUNDLES["run"], tmp_path / "stored")
    attach_results(folder, evaluate(load_bundle(str(folder)), data, limit=1, splits=["dev"]))
    assert held_by(load_bundle(str(folder))) == {}
    load_bundle(str(BUNDLES["words"])).save_pretrained(folder)
    assert "familiarity.json" in held_by(load_bundle(str(folder)))


def test_a_retriever_and_a_part_that_does_not_say_count_as_rows():
    class Silent(Part):
        pass

    class Forgetful(Part):
        def held_rows(self):
            return 0

    class Keeping(Part):
        def held_rows(self):
            return 1200

    bundle = SimpleNamespace(
        provenance=Provenance(),
        config=None,
        retriever=SimpleNamespace(space=SimpleNamespace(examples=range(823))),
        parts={"ours": Part(), "silent": Silent(), "forgetful": Forgetful(), "keeping": Keeping()},
    )
    held = held_by(bundle)
    assert held.keys() == {"retrieval/", "parts/silent/", "parts/keeping/"}
    assert held["retrieval/"] == "823 whole rows" and "1,200 in all" in held["parts/keeping/"]


def test_of_a_test_split_a_bundle_keeps_only_scores_and_counts(hub, demogen, saved, bundle, data):
    results = evaluate(bundle, data, limit=2, splits=["test_h"])
    results["splits"]["test_h"] |= {
        "refused": 1,
        "refusals": {"unknown word 'zelda'": 1},
        "by": {"owner": {"zelda": {"examples": 1}}},
    }
    attach_results(saved, results)
    config = json.loads((saved / "config.json").read_text())
    assert "zelda" not in str(config) and config["results"]["splits"]["test_h"]["refused"] == 1

    config["results"]["splits"] = results["splits"]  # as an earlier release stored them
    (saved / "config.json").write_text(json.dumps(config))
    demogen("push", saved, "me/bundle")
    assert not [name for name, content in hub.files("me/bundle").items() if b"zelda" in content]


def test_local_paths_are_shortened_or_refused(hub):
    base = "/home/zelda/models/t5"
    files = {
        "adapter_config.json": json.dumps({"base_model_name_or_path": base}).encode(),
        "notes.json": json.dumps({"model": {"name": r"C:\Users\zelda\t5"}, "symbols": ["/bin/ls"]}).encode(),
        "README.md": f"A fine-tune of {base}.".encode(),
    }
    upload("me/tuned", {"model": files})
    pushed = hub.files("me/tuned")
    assert json.loads(pushed["notes.json"]) == {"model": {"name": "./t5"}, "symbols": ["/bin/ls"]}
    assert pushed["README.md"] == b"A fine-tune of ./t5."
    assert b"zelda" not in b"".join(pushed.values())
    with pytest.raises(InputError, match=r"README.md names the local folder /Users/zelda;"):
        upload("me/tuned", {"model": files | {"README.md": b"See /Users/zelda/notes."}})


def test_a_dry_run_asks_the_hub_nothing_and_ends_as_the_push_does(hub, demogen, saved, data, capsys):
    for folder, kind in ((saved, "model"), (data.folder, "dataset")):
        hub.requests.clear()
        *lines, last = demogen("push", folder, "me/name", "--dry-run").splitlines()
        assert hub.requests == [] and "dry run" in last
        demogen("push", folder, "me/name")
        listed = {name: int(size.replace(",", "")) for size, name in map(str.split, lines)}
        sizes = {name: len(content) for name, content in hub.files("me/name", kind).items()}
        assert listed | {".gitattributes": 0} == sizes

    hub.requests.clear()
    status, listing, message = helpers.demogen(capsys, "push", BUNDLES["words"], "me/words", "--dry-run")
    assert (status, hub.requests) == (1, []) and "model.safetensors" in listing
    assert message.endswith(demogen("push", BUNDLES["words"], "me/words", fails=True))
    assert "not a Hub id" in demogen("push", saved, "a/b/c", "--dry-run", fails=True)


def test_a_model_gets_the_licence_that_is_named_and_no_other(hub, demogen, saved, tmp_path):
    stored = shutil.copytree(BUNDLES["run"], tmp_path / "stored")
    assert ModelCard.load(stored / "README.md").data.license == "apache-2.0"
    demogen("push", stored, "me/plain")
    demogen("push", saved, "me/named", "--license", "cc-by-4.0")
    (saved / "README.md").write_text("My notes")
    demogen("push", saved, "me/own", "--license", "mit")
    cards = [ModelCard.load(f"me/{name}") for name in ("plain", "named", "own")]
    assert [card.data.license for card in cards] == [None, "cc-by-4.0", "mit"]
    assert cards[2].text.strip() == "My notes"
    assert b"Apache License 2.0" in hub.files("me/own")["CODE_NOTICE.txt"]
    assert not [name for name in HfApi().list_repo_files("me/plain") if name.startswith("LICEN")]
