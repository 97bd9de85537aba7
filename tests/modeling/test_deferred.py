import copy
import json
import pickle

import pytest
from datasets import Dataset

from modeling_demogen import DemoGenModel
from modeling_demogen.deferred import Deferred
from tests.commands.test_teach import STATE
from tests.comparing import assert_same_records
from tests.helpers import TRAINED_BUNDLE

WHOLE = {"first": 1, "late": [2], "last": 3}
READINGS = {
    "dict": dict,
    "unpacking": lambda record: {**record},
    "union": lambda record: {} | record | {},
    "json": lambda record: json.loads(json.dumps(record)),
    "pickle": lambda record: pickle.loads(pickle.dumps(record)),
    "copy": copy.deepcopy,
    "repr": lambda record: eval(repr(record)),
    "by name": lambda record: {name: record.get(name) for name in WHOLE if name in record},
    "datasets": lambda record: Dataset.from_list([{"row": record}])[0]["row"],
}


def deferred(calls):
    return Deferred(WHOLE | {"late": []}, ["late"], lambda: calls.append(1) or WHOLE)


@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_every_way_of_reading_the_whole_has_the_late_field_in_its_place(read):
    record = deferred(calls := [])
    assert list(read(record).items()) == list(WHOLE.items())
    assert deferred([]) == record == deferred([])
    assert len(calls) == 1


def test_what_is_written_to_it_stays():
    record = deferred([])
    record["late"] = "mine"
    assert record == WHOLE | {"late": "mine"}


def test_a_familiar_query_makes_its_supports_only_when_they_are_read():
    bundle, calls = DemoGenModel.from_pretrained(TRAINED_BUNDLE), []
    bundle.generator.decoder.register_forward_hook(lambda *_: calls.append(1))
    query = {"instruction": "push a circle", "state": STATE}
    answer = bundle.predict(query)
    assert answer and answer["actions"] and answer["familiar"] and not calls
    assert answer["supports"] and calls
    assert_same_records([answer], bundle.predict([query]))
