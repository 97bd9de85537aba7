"""The pretrained solver, on tiny random models of both kinds."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, BartConfig, GPT2Config, GPT2LMHeadModel

from demogen.datasets_scripts.importing.importer import import_dataset
from demogen.llm_eval import solver as training
from demogen.train.settings import Tuning
from demogen.train.workshop import Workshop
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answers import divide
from modeling_demogen.modeling_tuned import TunedModel
from modeling_demogen.parts import Query
from modeling_demogen.solver_pretrained import PretrainedSolver
from modeling_demogen.tuned_tokens import Tokens
from tests.helpers import python
from tests.hub.stand_in import Repo
from tests.llm_eval.test_training import stop_at
from tests.llm_eval.tiny import make_t5_tokenizer, make_tokenizer, save_llama, save_t5

PAIRS = [
    (f"{verb} a {colour} {shape}", f'{{"do_{verb}": ["{colour}", {{"is<": "{shape}"}}]}}')
    for verb in ("walk", "push")
    for colour in ("red", "blue")
    for shape in ("circle", "square")
]
QUERIES = [Query({"instruction": instruction}) for instruction, _ in PAIRS]
TOKENIZERS = {"t5": make_t5_tokenizer(), "llama": make_tokenizer()}


def rows_of(pairs):
    return [{"instruction": instruction, "actions": divide(text)} for instruction, text in pairs]


def learned(kind, pairs):
    return Tokens.learn(TOKENIZERS[kind], len(TOKENIZERS[kind]), kind == "llama", rows_of(pairs), " ")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    for split, pairs in (("train", PAIRS * 3), ("dev", PAIRS[:2])):
        lines = [json.dumps({"instruction": instruction, "actions": text}) for instruction, text in pairs]
        (folder / f"{split}.jsonl").write_text("\n".join(lines))
    return import_dataset(folder, tmp_path_factory.mktemp("data") / "calls")


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("models") / "t5")


def fitted(data, model, folder, teachers=list, **tuning):
    folder.mkdir(exist_ok=True)
    chosen = SimpleNamespace(pretrained=str(model), tuning=Tuning(**{"batch_size": 8} | tuning))
    solver, workshop = PretrainedSolver(), Workshop(data, chosen, folder, teachers=teachers)
    solver.fit(workshop)
    return solver, workshop


def reloaded(solver, folder):
    folder.mkdir()
    solver.save(folder)
    (other := PretrainedSolver()).load(folder)
    return other


TEXT = st.text('ab Zé{}<|>()"\n\t_,7Ł東😀²', min_size=1, max_size=12).filter(str.strip)


@pytest.mark.parametrize("kind", TOKENIZERS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3))
def test_every_training_answer_comes_back_exactly(kind, pairs):
    pairs = [*pairs, *((asked, f"{text} {asked}") for asked, text in pairs), ("a </s>", "</s> <|eot_id|>")]
    tokens = learned(kind, pairs)
    tokens = Tokens(
        tokens.tokenizer, tokens.first_symbol, kind == "llama", json.loads(json.dumps(tokens.to_dict()))
    )
    for row in rows_of(pairs):
        source = tokens.read(row)
        *answer, end = tokens.write(row["actions"], source)
        assert tokens.answer(answer, source) == row["actions"]
        assert end == tokens.end and end not in answer


def test_a_name_that_the_tokenizer_cannot_spell_is_copied_and_no_name_is_stored():
    tokens = learned("t5", [(f"call {name}", f'{{"to": "{name}"}}') for name in ("Ann", "Zoë", "Quux")])
    source = tokens.read({"instruction": "call Łódź-東京 or Xa"})
    target = tokens.write(['{"to":', '"Łódź-東京"}'], source)
    assert tokens.answer(target[:-1], source) == ['{"to":', '"Łódź-東京"}']
    assert tokens.tokenizer.unk_token_id not in source.tokens + target
    stored = json.dumps(tokens.to_dict(), ensure_ascii=False) + tokens.tokenizer.decode(tokens.written)
    assert not any(mark in stored for mark in ("Ann", "ë", "Q"))


def test_a_symbol_and_its_bracket_are_one_token_and_the_last_brackets_none():
    tokens = learned("t5", [(word, f"top_1 ( next_to ( {word} ) )") for word in ("red", "blue", "east")])
    source = tokens.read({"instruction": "circle"})
    assert len(tokens.write(divide("next_to ( top_1 ( next_to ( circle ) ) )"), source)) == 5
    assert tokens.write(divide("next_to ( square )"), source) is None  # neither asked nor in training


def test_a_state_is_read_whatever_the_order_of_its_entities():
    tokens, state = learned("t5", PAIRS), [{"code": "007"}, {"code": "7", "kind": "Jar"}]
    one, other = (tokens.read({"instruction": "push", "state": each}) for each in (state, state[::-1]))
    assert one == other and one.text == "code: 007, code: 7 kind: Jar; push"


@pytest.mark.parametrize("kind", ["bart", "gpt2"])
def test_the_beam_scores_answers_as_training_does_whatever_the_batch(kind):
    torch.manual_seed(0)
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    if kind == "bart":
        base = AutoModelForSeq2SeqLM.from_config(BartConfig(vocab_size=20, d_model=16, init_std=0.3, **sizes))
    else:
        shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 1}
        base = GPT2LMHeadModel(GPT2Config(vocab_size=20, initializer_range=0.3, **shape))
    model = TunedModel(base, [[5, 6], [7]], [1, 8]).eval()
    sources, copyable = [[3, 20, 4, 9], [11], [12, 21]], [[3, 4, 9], [11], [12]]
    found = model.search(sources, copyable, [5, 5, 5], 1, 8)
    assert sum(one.finished and len(one.tokens) > 0 for answers in found for one in answers) > 0
    for source, own, answers in zip(sources, copyable, found, strict=True):
        assert len({tuple(one.tokens) for one in answers}) > 2
        for tokens, score, finished in answers:
            assert set(tokens) <= {*own, 8, 20, 21}
            if finished:
                logits, labels = model([source], [[*tokens, 1]], [own])
                loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
                assert -loss.item() == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize(("kind", "method"), [("t5", "whole"), ("llama", "lora")])
def test_it_learns_json_and_is_saved_without_its_folder(kind, method, data, tmp_path, request):
    model = shutil.copytree(request.getfixturevalue(kind), tmp_path / "secret-name")
    solver, workshop = fitted(data, model, tmp_path / "work", method=method, steps=100, learning_rate=0.01)
    solver = reloaded(solver, tmp_path / "fitted")
    solver.finish(workshop)
    drafts = solver.solve(QUERIES)
    assert [" ".join(draft.actions) for draft in drafts] == [text for _, text in PAIRS]
    shutil.rmtree(model)
    again = reloaded(solver, tmp_path / "saved")
    assert again.solve(QUERIES) == drafts and again.base_model is None
    assert not any(b"secret-name" in path.read_bytes() for path in (tmp_path / "saved").rglob("*.*"))
    for draft, others in zip(drafts, again.alternatives(QUERIES, 6), strict=True):
        texts, chances = [" ".join(one.actions) for one in others], [one.probability for one in others]
        assert others[0].actions == draft.actions and chances[0] == pytest.approx(draft.probability, rel=1e-3)
        assert len(set(texts)) == len([json.loads(text) for text in texts])
        assert chances == sorted(chances, reverse=True) and sum(chances) <= 1.001
    with pytest.raises(InputError, match=r"the query takes \d+ tokens"):
        again.check(Query({"instruction": "z" * 5000}))


def test_lora_on_a_hub_model_stores_its_commit_and_licence_and_none_of_its_weights(hub, t5, data, tmp_path):
    files = {path.name: path.read_bytes() for path in t5.iterdir()}
    files |= {"LICENSE": b"Share alike.", "README.md": b"---\nlicense: mit\n---\n"}
    hub.repos["model", "someone/t5"] = Repo(False, {"1" * 40: files})
    solver, _ = fitted(data, "someone/t5", tmp_path / "work", method="lora", steps=2)
    again = reloaded(reloaded(solver, tmp_path / "first"), tmp_path / "saved")
    assert {path.name for path in (tmp_path / "saved").iterdir()} == {
        "state.json",
        "tuned.safetensors",
        "LICENSE",
    }
    assert (again.base_model, again.revision, again.base_licence) == (
        "someone/t5",
        "1" * 40,
        {"license": "mit"},
    )
    torch.testing.assert_close(again.model.state_dict(), solver.model.state_dict(), rtol=0, atol=0)

    state = tmp_path / "saved" / "state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"base_model": str(t5)}))
    with pytest.raises(InputError, match="is not a Hub id and a commit"):
        PretrainedSolver().load(tmp_path / "saved")


def test_a_resumed_fit_ends_as_a_whole_one_and_trains_on_its_teachers(t5, data, tmp_path, monkeypatch):
    samples = rows_of([("push a east", '{"do_push": ["east"]}'), ("walk", '"never written"')])
    options = {"teachers": lambda: [SimpleNamespace(sample=lambda count, seed: samples * count)], "steps": 12}
    whole = fitted(data, t5, tmp_path / "whole", **options)[0].model.state_dict()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 5)
        fitted(data, t5, tmp_path / "stopped", **options)
    with monkeypatch.context() as patch:
        stop_at(patch, 2)  # which a resumed run does not repeat
        resumed = fitted(data, t5, tmp_path / "stopped", **options)[0].model.state_dict()
    torch.testing.assert_close(resumed, whole)
    untaught = fitted(data, t5, tmp_path / "alone", steps=12)[0].model.state_dict()
    assert not torch.allclose(untaught["output_change"], whole["output_change"])


def test_training_ends_early_when_dev_gains_nothing(t5, data, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "FEWEST_STEPS", 20)
    solver, workshop = fitted(data, t5, tmp_path, learning_rate=1e-30)
    assert solver.steps == workshop.curve[-1]["step"] == 10


STRANGER = """
import json, sys
sys.modules.update(dict.fromkeys(("modeling_demogen", "demogen", "datasets", "pyarrow")))
from transformers import AutoModel
bundle, query = AutoModel.from_pretrained(sys.argv[1], trust_remote_code=True), {"instruction": sys.argv[2]}
print(json.dumps([bundle.predict(query), bundle.prompt(query)["messages"]]))
"""


def test_a_run_is_pushed_and_answers_alike_without_the_package(hub, demogen, t5, data, tmp_path):
    model, asked = shutil.copytree(t5, tmp_path / "secret-folder" / "t5"), "push a red square zorp"
    demogen(
        "run",
        "--data",
        data.folder,
        "--pretrained",
        model,
        "--tuning.steps",
        40,
        "--tuning.learning-rate",
        0.02,
        "--out",
        "run",
    )
    answer = json.loads(demogen("predict", "run", "--instruction", "push a red square"))
    assert answer["text"].startswith('{"do_push": ["')
    demogen("push", "run/model", "me/calls", "--private")
    assert not any(b"secret-folder" in content for content in hub.files("me/calls").values())
    shutil.rmtree(model)
    answer, messages = json.loads(python("-c", STRANGER, "me/calls", asked))
    assert answer == DemoGenModel.from_pretrained("run/model").predict({"instruction": asked})
    assert any("'zorp'" in warning for warning in answer["warnings"])
    assert messages == json.loads(demogen("prompt", "run", "--instruction", asked))["messages"]


def test_a_checkpoint_is_not_resumed_on_other_weights(llama, data, tmp_path):
    model = shutil.copytree(llama, tmp_path / "model")
    fitted(data, model, tmp_path / "work", steps=1)
    with pytest.raises(InputError, match="was started with model"):
        fitted(data, save_llama(model, seed=1), tmp_path / "work", steps=1)
