"""The paper's three models, trained on packed examples."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from demogen.datasets_scripts.storage import finish_dataset, open_dataset, write_shard
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.recipe.presets import paper_small
from demogen.train import batches, hard_examples, loop
from demogen.train.batches import Blocks, Shuffled, Update
from demogen.train.bootstrap import train_bootstrap
from demogen.train.generator import Balanced, train_generator
from demogen.train.icl import packed_batches, train_icl
from demogen.train.loop import Stage
from demogen.train.packed import BUCKETS, PackedBatch, PackedEpisodes, to_device
from demogen.train.settings import BootstrapTraining, Runtime
from demogen.train.small_states import smallest_states, start_on_small_states
from modeling_demogen.compose_in_context import context_length
from modeling_demogen.decoding import probabilities
from modeling_demogen.episodes import END, FIRST_ID, IGNORED_LABEL, PAD, collate
from tests.helpers import random_model
from tests.modeling.suite import make_episodes

CPU = torch.device("cpu")
STAGES = ["bootstrap", "generator", "icl"]
PARTS = {"architecture": "paper", "factored_runs": True, "positions": "parts"}


@pytest.fixture(scope="module")
def processor(small_gscan):
    return learn_processor(small_gscan, max_run=8, max_loop=4)


@pytest.fixture(scope="module")
def support_set(small_gscan, tmp_path_factory):
    """Each query has up to four other rows' instructions and actions as its supports."""
    folder = tmp_path_factory.mktemp("supports")
    for split, size in (("train", 96), ("dev", 4)):
        table = small_gscan.take(split, range(size))
        rows = table.select(["instruction", "actions"]).to_pylist()
        supports = [rows[number + 1 : number + 1 + (number + 4) % 5] for number in range(size)]
        write_shard(folder, split, 0, table.append_column("supports", [supports]))
    finish_dataset(folder, name="supports", world=None, about={}, splits=["train", "dev"])
    return open_dataset(folder)


@pytest.fixture
def fit(small_gscan, support_set, processor):
    def fit(name, folder, runtime=None, bootstrap=None, **changes):
        settings = getattr(paper_small(), name)
        model = replace(settings.model, hidden_size=16, encoder_layers=1, decoder_layers=1)
        brief = {"steps": 6, "batch_size": 8, "examples": 96, "checkpoint_every": 2, "model": model}
        brief |= {"review_steps": 0} if name == "bootstrap" else {}
        settings, stage = replace(settings, **brief | changes), Stage(name, folder, 0, runtime or Runtime())
        if name == "icl":
            return train_icl(support_set, processor, settings, stage, False, bootstrap)
        train = train_bootstrap if name == "bootstrap" else train_generator
        return train(small_gscan, processor, settings, stage)

    return fit


def after_batches(monkeypatch, act):
    """Call `act(step, batch)` each time that an update has its batch."""
    make = Blocks.batch

    def batch(self, step, random):
        act(step, found := make(self, step, random))
        return found

    monkeypatch.setattr(Blocks, "batch", batch)


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize("rows", [[0, 1, 2, 3, 4], [1], [4, 2]])
def test_a_gathered_batch_has_the_loss_of_a_collated_one(small_gscan, processor, name, rows):
    settings = {"bootstrap": {"architecture": "paper"}, "icl": PARTS | {"support_states": True}}.get(name, {})
    model, episodes = random_model(name, processor, **settings), make_episodes(name, small_gscan, processor)
    counter = (lambda episode: context_length(episode, model.config)) if name == "icl" else None
    batch = PackedBatch(PackedEpisodes(episodes, CPU, counter), np.array(rows))
    expected = collate([episodes[row] for row in rows])
    assert batch.target_tokens == (expected["labels"] >= 0).sum()
    assert model(**batch.inputs()).loss.item() == pytest.approx(model(**expected).loss.item(), rel=1e-4)


class HostReads(TorchDispatchMode):
    """The operations that would make a host wait for a GPU: for a value, or for the size of a result."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        has_mask = operation is torch.ops.aten.index.Tensor and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if has_mask or (operation is not torch.ops.aten.index.Tensor and tags & set(operation.tags)):
            self.found.append(str(operation))
        return operation(*args, **kwargs or {})


def reads_by_step(fit, monkeypatch, name, folder, **changes):
    reads, counts = HostReads(), []
    for method in ("tolist", "numpy", "cpu"):  # which dispatch no operation on a CPU
        plain = getattr(torch.Tensor, method)
        monkeypatch.setattr(torch.Tensor, method, lambda x, f=plain: reads.found.append(f) or f(x))
    after_batches(monkeypatch, lambda *_: counts.append(len(reads.found)))
    with reads:
        fit(name, folder, steps=4, checkpoint_every=4, **changes)
    return [reads.found[start:end] for start, end in zip(counts, counts[1:], strict=False)]  # noqa: RUF007


@pytest.mark.parametrize("name", STAGES)
def test_a_step_reads_nothing_back(fit, monkeypatch, tmp_path, name):
    assert reads_by_step(fit, monkeypatch, name, tmp_path) == [[], [], []]


def test_a_step_on_examples_that_are_not_packed_does_read_back(fit, monkeypatch, tmp_path):
    assert all(reads_by_step(fit, monkeypatch, "icl", tmp_path, packed=False))


@pytest.mark.parametrize("name", STAGES)
def test_batches_have_a_few_shapes(small_gscan, support_set, processor, name):
    settings = replace(getattr(paper_small(), name), batch_size=2)
    examples = sample_episodes(
        support_set, "train", None, 0, processor.encode, ["supports"] * (name == "icl")
    )
    if name == "icl":
        make = packed_batches(examples, random_model(name, processor, **PARTS).config, settings, 0)
    else:
        make = Balanced(examples, settings) if name == "generator" else Shuffled(examples, settings, 0)
    random = np.random.default_rng(0)
    batches = [make(Update(settings.steps, 0, place, random)).inputs() for place in range(48)]
    shapes = {tuple(getattr(value, "shape", value) for value in batch.values()) for batch in batches}
    assert 1 < len(shapes) <= len(BUCKETS)


@pytest.mark.parametrize("name", STAGES)
def test_a_step_compiles_as_one_graph(fit, monkeypatch, tmp_path, name):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch, "compile", lambda model, **rest: compile_(model, fullgraph=True, backend=backend, **rest)
    )
    torch._dynamo.reset()
    (_, curve), (_, expected) = (
        fit(name, tmp_path / str(compiles), Runtime(compile=compiles), steps=1) for compiles in (True, False)
    )
    assert len(graphs) == 1
    assert curve[0] == pytest.approx(expected[0], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "changes", "stop"),
    [
        ("bootstrap", {"review_steps": 5}, 9),
        ("bootstrap", {"steps": 48, "small_share": 0.5}, 16),
        ("bootstrap", {"steps": 24}, 11),
        ("generator", {}, 3),
        ("icl", {"short_share": 0.5, "plain_share": 0.5}, 5),
    ],
)
def test_an_interrupted_stage_ends_as_an_uninterrupted_one(fit, monkeypatch, tmp_path, name, changes, stop):
    if name != "bootstrap":
        monkeypatch.setattr(batches, "EXAMPLES_IN_MEMORY", 16)
    expected, expected_curve = fit(name, tmp_path / "whole", **changes)
    steps = []

    def interrupt(step, batch):
        steps.append(step)
        if len(steps) == stop + 1:
            raise KeyboardInterrupt

    after_batches(monkeypatch, interrupt)
    with suppress(KeyboardInterrupt):
        fit(name, tmp_path / "broken", **changes)
    model, curve = fit(name, tmp_path / "broken", **changes)
    assert steps[stop + 1] == steps[stop] - 1  # from the last checkpoint
    assert curve == expected_curve
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", STAGES)
def test_shares_of_a_batch_give_the_update_of_the_whole(fit, tmp_path, name):
    whole, shared = (fit(name, tmp_path / str(n), Runtime(gradient_accumulation=n))[1] for n in (1, 3))
    assert [point["loss"] for point in shared] == pytest.approx([point["loss"] for point in whole], rel=1e-3)


def test_a_large_set_is_held_a_block_at_a_time_and_an_epoch_shows_all_of_it(
    small_gscan, processor, monkeypatch
):
    monkeypatch.setattr(batches, "EXAMPLES_IN_MEMORY", 25)
    examples = sample_episodes(small_gscan, "train", 60, 0, processor.encode)
    settings, held, seen = BootstrapTraining(packed=True, batch_size=4), [], []

    def prepare(block):
        held.append(len(block))
        shuffled = Shuffled(block, settings, 0)
        return lambda update: seen.extend(block[row] for row in shuffled(update).rows)

    blocks = batches.Blocks(examples.__getitem__, len(examples), settings, prepare)
    for step in range(15):
        blocks.batch(step, np.random.default_rng(step))
    assert held == [20, 20, 20]
    assert sorted(map(id, seen)) == sorted(map(id, examples))


def test_the_permuter_renames_actions_alike_in_supports_and_answer_and_spares_loops(support_set, processor):
    examples = sample_episodes(support_set, "train", None, 0, processor.encode, ["supports"])
    config, settings = random_model("icl", processor, **PARTS).config, paper_small().icl
    permuted, plain = (
        packed_batches(examples, config, replace(settings, permute_actions=permutes), 0)(
            Update(settings.steps, 0, 0, np.random.default_rng(0))
        ).inputs()
        for permutes in (True, False)
    )
    new, old = (
        torch.cat([batch["labels"], batch["support_action_ids"].flatten(1)], 1) for batch in (permuted, plain)
    )
    is_action = (old >= FIRST_ID) & (old < FIRST_ID + config.action_symbols * config.max_run)
    assert (old[~is_action] > END).any()
    assert torch.equal(new[~is_action], old[~is_action])
    assert ((new - old)[is_action] % config.max_run == 0).all()
    symbols = (torch.stack([old, new], -1) - FIRST_ID) // config.max_run
    renamings = [
        frozenset(map(tuple, row[kept].tolist())) for row, kept in zip(symbols, is_action, strict=True)
    ]
    assert all(len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) for pairs in renamings)
    assert len(set(renamings)) > len(renamings) // 2


def test_the_generator_restores_whole_instructions_from_some_of_their_words(small_gscan, processor):
    examples = sample_episodes(small_gscan, "train", 200, 0, processor.encode_query)
    batch = Balanced(examples, paper_small().generator)(Update(0, 0, 0, np.random.default_rng(0))).inputs()
    known, deleted = {(*example.words.tolist(), END) for example in examples}, 0
    for given, label in zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True):
        given, whole = given[: given.index(END) + 1], [word for word in label if word != IGNORED_LABEL]
        remaining = iter(whole)
        assert tuple(whole) in known
        assert PAD not in given
        assert all(word in remaining for word in given)
        deleted += len(whole) - len(given)
    assert deleted > 0


def test_a_long_row_pads_no_other(small_gscan, gscan_processor):
    examples = sample_episodes(small_gscan, "train", 4, 0, gscan_processor.encode)
    examples[1] = replace(examples[1], target=gscan_processor.encode_actions(["walk", "stay"] * 150))
    usual, long = loop._within_memory(PackedBatch(PackedEpisodes(examples, CPU), np.arange(4)))
    assert (usual.rows.tolist(), long.rows.tolist()) == ([0, 2, 3], [1])
    assert usual.inputs()["labels"].shape[1] < 100 < long.inputs()["labels"].shape[1] == 301


def test_small_states_come_between_an_opening_and_the_rest_and_add_no_updates(fit, monkeypatch, tmp_path):
    sizes = []
    after_batches(monkeypatch, lambda _, batch: sizes.append(batch.inputs()["entities"].any(-1).sum(1).max()))
    model, curve = fit("bootstrap", tmp_path, steps=24, review_steps=4)
    assert len(sizes) == curve[-1]["step"] == 24 + 4
    assert max(sizes[3:8]) < max(sizes[:3]) == max(sizes[8:24]) == max(sizes[24:])
    assert model.config.started_on_small_states


@pytest.mark.parametrize("review_steps", [0, 4])
def test_only_the_bootstraps_last_round_has_the_penalty(fit, monkeypatch, tmp_path, review_steps):
    steps, penalised_steps = [], []
    after_batches(monkeypatch, lambda step, _: steps.append(step))
    monkeypatch.setattr(loop, "add_weight_penalty", lambda *_: penalised_steps.append(steps[-1]))
    model, _ = fit("bootstrap", tmp_path, review_steps=review_steps)
    assert penalised_steps == list(range(6, 6 + review_steps))
    assert model.config.had_weight_penalty is model.config.has_averaged_weights is bool(review_steps)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([5] * 10, []), ([2, 9, 2, 2, 4], [2, 2, 2]), ([*range(30, 0, -1)], [3, 2, 1]), ([1] + [6] * 20, [])],
)
def test_the_smallest_states_are_a_tenth_with_its_ties_and_never_all(sizes, expected):
    examples = [SimpleNamespace(entities=range(size)) for size in sizes]
    assert [len(example.entities) for example in smallest_states(examples)] == expected


def test_trained_weights_skip_the_small_states(small_gscan, processor, tmp_path):
    examples = sample_episodes(small_gscan, "train", 50, 0, processor.encode)
    stage = Stage("bootstrap", tmp_path, 0, Runtime(), initialize=lambda model: None)
    assert smallest_states(examples)
    assert start_on_small_states(None, None, examples, [], paper_small().bootstrap, stage) == ([], 0)


def test_how_hard_an_example_is_goes_by_its_whole_answer(small_gscan, processor):
    model = random_model("bootstrap", processor, architecture="paper").double()
    examples = sample_episodes(small_gscan, "train", 12, 0, processor.encode)
    assert np.log(hard_examples.answer_chances(model, examples)) == pytest.approx(
        np.log(probabilities(model, examples)), abs=1e-3
    )


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True)])
def test_only_cuda_is_trusted_to_copy_a_batch_in_the_background(monkeypatch, device, waits):
    monkeypatch.setattr(torch.Tensor, "to", lambda *_, non_blocking: non_blocking)
    assert to_device(np.arange(3), torch.device(device)) is not waits


def test_a_warm_start_takes_the_bootstraps_weights_and_shows_supports_later(fit, monkeypatch, tmp_path):
    bootstrap, shown = fit("bootstrap", tmp_path / "bootstrap")[0], []
    after_batches(monkeypatch, lambda step, batch: shown.append(batch.shape.supports > 0))
    model, _ = fit("icl", tmp_path / "icl", bootstrap=bootstrap, warm_steps=2, learning_rate=0)
    assert len(shown) == 8 and not any(shown[:2]) and any(shown[2:])
    assert model.config.started_as_bootstrap
    assert torch.equal(model.encoder.word_embedding.weight, bootstrap.encoder.word_embedding.weight)
