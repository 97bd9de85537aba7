"""Comparisons that do not hang on rounding, which changes with the CPU, the threads and the batch."""

import pytest
import torch


def assert_holds(found, expected, place="it", tolerance=1e-3):
    """All of `expected` is in `found`, with floats to within `tolerance`. Dicts may have further keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= found.keys(), f"{place} lacks {expected.keys() - found.keys()}"
        for key, value in expected.items():
            assert_holds(found[key], value, f"{place}[{key!r}]", tolerance)
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{place} is {found}, not {expected}"
        for number, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_holds(one, other, f"{place}[{number}]", tolerance)
    else:
        near = pytest.approx(expected, tolerance, tolerance) if isinstance(expected, float) else expected
        assert found == near, f"{place} is {found!r}, not {expected!r}"


def assert_same_records(found, expected):
    """A support's score is rounded to hundredths, so the least noise can move it by one."""
    assert [record.keys() for record in found] == [record.keys() for record in expected]
    assert_holds(found, expected, tolerance=0.011)


def assert_trained_alike(found, expected, start):
    """Two trainings from the weights `start` ended far closer to each other than to where they began.

    No single weight is compared: Adam and Muon can turn a gradient of mere rounding into a whole step.
    """

    def distance(weights):
        return torch.cat([(weights[name] - expected[name]).flatten() for name in start]).norm()

    assert found.keys() == expected.keys()
    assert distance(found) < 0.05 * distance(start)
