"""What held-out rows decide about a bundle's vote and its warnings."""

import random
from types import SimpleNamespace

import pytest

from demogen.train.calibration import _best_scales, _has_fixed_wording
from modeling_demogen.answering import Answering, ParsedQuery, Working
from modeling_demogen.parts import DRAFT_WEIGHT, Draft, Query, Vote


@pytest.mark.parametrize(("accuracy", "scales"), [(0.5, {"parser": 0.25}), (1.0, {})])
def test_a_composer_that_loses_rows_to_the_draft_loses_its_say_unless_it_solves_the_hard_ones(
    accuracy, scales
):
    composer = SimpleNamespace(draft_weight=DRAFT_WEIGHT, held_out_accuracy=accuracy)
    answering = Answering(SimpleNamespace(continued=None), {}, {"parser": composer}, None, " ", bool)
    parsed = ParsedQuery(Query({"instruction": "go"}), [], [])
    work = Working(parsed, Draft(["right"]), votes={"parser": [Vote(["wrong"], 4.0)]})
    answering.edited = lambda _, actions: actions
    assert _best_scales(answering, [(work, ["right"])] * 3) == scales


@pytest.mark.parametrize(("synonyms", "is_fixed"), [(3, True), (40, False)])
def test_an_odd_wording_is_worth_a_warning_only_where_training_repeats_its_wordings(synonyms, is_fixed):
    dice = random.Random(0)
    rows = [
        {"instruction": f"go{dice.randrange(synonyms)} far{dice.randrange(synonyms)}"} for _ in range(2000)
    ]
    assert _has_fixed_wording(SimpleNamespace(rows=lambda *_, **__: rows)) == is_fixed
