from pathlib import Path

from demogen.evaluation.closing import closing_lines


def run(composers=("squares",), **splits):
    names = ("exact_match", "bootstrap_exact_match", "exact_match_without_rules")
    scores = {split: dict(zip(names, found, strict=False)) for split, found in splits.items()}
    return {"splits": scores, "parts": {"composers": composers}}


def test_it_says_the_score_the_gain_and_the_next_command():
    runs = [
        run(dev=(0, 0), test_new=(new, 0.2), test_taught=(1, 0, 0), test_old=(0.5, 0.6)) for new in (0.8, 1)
    ]
    assert closing_lines(runs, Path("my run")) == [
        "Exact match is 0.800 on average over the 3 splits other than dev.",
        "Demonstrations added +0.700 on test_new, -0.100 on test_old to the solver's own score.",
        "Next, ask it something: demogen predict 'my run' --input FILE",
    ]


def test_dev_stands_in_for_a_test_and_a_solver_alone_has_no_gain():
    assert "added nothing" in closing_lines([run(dev=(0.9, 0.9))], Path())[1]
    assert closing_lines([run((), dev=(0.9, 0.9))], Path())[:-1] == ["Exact match is 0.900 on dev."]
