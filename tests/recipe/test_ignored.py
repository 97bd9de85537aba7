import typing
from dataclasses import fields, replace

import pytest
import torch

from demogen.commands.options import parse_runs
from demogen.recipe.changes import by_name, changed
from demogen.recipe.ignored import ignored_settings
from demogen.recipe.presets import Settings
from demogen.recipe.systems import SYSTEMS
from modeling_demogen.configuration_demogen import BootstrapSettings, InContextSettings
from modeling_demogen.episodes import collate
from tests.helpers import MOTIONS, demogen, random_model

MODELS = [
    (stage, kind, architecture)
    for stage, kind in (("bootstrap", BootstrapSettings), ("icl", InContextSettings))
    for architecture in typing.get_args(typing.get_type_hints(kind)["architecture"])
]
# Training reads the first two. No architecture treats the rest in a way of its own.
UNSEEN = {"moving_frame", "max_context", "architecture", "hidden_size", "dropout", "initializer_range"}
UNSEEN |= {"splits_patches", "scales_patches"}  # which need pictures
OTHER_VALUES = {
    "positions": "parts",
    "activation": "gelu",
    "edits": "manner",
    "layer_dropout": 0.9,
    "num_attention_heads": 4,
}


@pytest.fixture
def warnings(capsys, small_gscan):
    def warnings(line):
        capsys.readouterr()
        options = ["--preset", "tiny", "--recipe", "veto", "--data", str(small_gscan.folder)]
        parse_runs([*options, *line.split()], "run", None)
        return [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]

    return warnings


@pytest.mark.parametrize(("stage", "kind", "architecture"), MODELS)
def test_a_models_setting_is_called_ignored_exactly_where_it_changes_nothing(
    small_gscan, gscan_processor, stage, kind, architecture
):
    query, *others = (gscan_processor.encode(row) for row in small_gscan.rows("dev", limit=4, seed=0))
    batch = collate([replace(query, supports=tuple(others)) if stage == "icl" else query])
    usual = {"architecture": architecture, "encoder_layers": 1, "decoder_layers": 1}
    usual |= {"motions": MOTIONS} if stage == "bootstrap" else {}

    def loss(**settings):
        model = random_model(stage, gscan_processor, **usual | settings).train()
        torch.manual_seed(0)
        return model(**batch).loss.item()

    ignored = ignored_settings(
        changed(
            Settings(proposer=("demogen",), composer=("in-context",)),
            {f"{stage}.model.architecture": architecture},
        )
    )
    before = loss()
    for name in {field.name for field in fields(kind)} - UNSEEN:
        value = usual.get(name, getattr(kind, name))
        other = OTHER_VALUES.get(name) or (not value if isinstance(value, bool) else value + 1)
        assert (loss(**{name: other}) == before) == (f"{stage}.model.{name}" in ignored), name


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--bootstrap.model.no-lexicon", "the bootstrap architecture reader"),
        ("--icl.no-permute-actions", "the in-context architecture fast"),
        ("--icl.model.no-counting --system dg-np", "the in-context architecture paper"),
        ("--supports.no-veto --system no-draft", "a run with no draft"),
        ("--icl.steps=5 --system tf", "a run whose parts are bootstrap"),
        ("--strategy=covr --system tf", "a run whose parts are bootstrap"),
        ("--icl.steps=5 --icl.examples=9 --system ft", "a run whose parts are bootstrap"),
        ("--generator.steps=5 --strategy heuristic", "a run whose parts are bootstrap, heuristic"),
        ("--generator.no-group-by-length", "the generator"),
        ("--supports.samples=5 --supports.count=2 --strategy covr", "the strategy covr"),
        ("--supports.ranking=likelihood --strategy demogen-unfiltered", "the strategy demogen-unfiltered"),
        ("--retrieval.cells=5", "the strategy demogen"),
        ("--retrieval.query-weight=1 --retrieval.cells=5 --strategy covr", "the strategy covr"),
        ("--supports.max-span=3", "the corruption random"),
        ("--supports.deletion-rate=0.5 --system no-reader", "the corruption span"),
        ("--supports.surprise-margin=2", "the ranking manner"),
    ],
)
def test_an_ignored_flag_is_named_with_the_reason(warnings, line, reason):
    (warning,) = warnings(line)
    assert warning.startswith(f"warning: {line.split()[0].partition('=')[0]} is ignored by {reason}")


def test_the_flags_of_unbuilt_data_are_named(warnings):
    (warning,) = warnings("--data-seed 3 --data-fraction 2")
    assert warning.startswith("warning: --data-seed, --data-fraction are ignored by a run with --data")


def test_every_name_is_a_setting():
    for system, changes in SYSTEMS.items():
        for strategy in ("demogen", "covr"):
            settings = changed(
                Settings(system=system, strategy=strategy, proposer=(strategy,), composer=("in-context",)),
                changes,
            )
            assert ignored_settings(settings, has_data=True).keys() <= by_name(settings).keys()


def test_a_support_set_warns_too(capsys, small_gscan, tmp_path):
    options = ["--data", small_gscan.folder, "--out", tmp_path, "--splits", "dev", "--limit", 1]
    flags = ["--supports.temperature", 2, "--supports.count", 2]
    status, _, messages = demogen(capsys, "supports", "heuristic", *options, *flags)
    assert status == 0
    assert "warning: --supports.temperature is ignored by the strategy heuristic" in messages
