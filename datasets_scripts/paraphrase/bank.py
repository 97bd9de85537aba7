"""The offline paraphraser: it expands the model-written sentence patterns of `bank.toml`."""

import hashlib
import itertools
import json
import random
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from demogen.datasets_scripts.paraphrase.templates import TEST_ONLY_EVERY, Wording
from modeling_demogen.records import InputError

# By the number of relations: gSCAN's 15 templates need many wordings each, and ReaSCAN's thousands few.
_WORDINGS = (300, 100, 25)
_OPTIONAL_SHARE = 0.3
_TOTAL_WEIGHT = 25  # the original weighs 1, and so is as common as beside the paper's 25 paraphrases

_SLOT = re.compile(r"\{([a-z_]+)(\?)?(?: ([a-z_]+))?\}")

Phrases = Mapping[str, Sequence[str]]


class _Clause(NamedTuple):
    link: str  # "that is", "and", or in GSRR nothing
    relation: str
    other: str


class _Parts(NamedTuple):
    verb: str
    article: str
    clauses: list[_Clause]
    adverb: str | None


def bank_digest() -> str:
    return hashlib.sha256(json.dumps(_bank()).encode()).hexdigest()[:16]


@cache
def bank_wordings(template: str) -> Sequence[Wording]:
    """A template's paraphrases. They take no seed, so all data sets agree on which are test-only."""
    bank, parts = _bank(), _parse(template)
    phrases = {**bank["phrases"], **bank["verbs"][parts.verb], **bank["adverbs"].get(parts.adverb, {})}
    # The slot of the optional adverb keeps its name, because data sets store a digest of the bank.
    phrases |= {"manner": phrases.get("adverb", [""]), "thing": []}
    usable = {
        kind: [pattern for pattern in patterns if all(slot[0] in phrases for slot in _SLOT.findall(pattern))]
        for kind, patterns in bank["templates"].items()
    }
    draws = random.Random(template)
    count = _WORDINGS[min(len(parts.clauses), len(_WORDINGS) - 1)]
    found: dict[str, tuple[str, bool]] = {}
    while len(found) < count:
        test_only = (len(found) + 1) % TEST_ONLY_EVERY == 0
        pattern = _choose(usable["test_only" if test_only else "training"], draws)
        phrases["thing"] = [_thing(parts, phrases, draws)]
        if (text := " ".join(_expand(pattern, phrases, draws).split())) != template:
            found.setdefault(text, (pattern, test_only))
    weights = _falling_weights(count)
    scale = _TOTAL_WEIGHT / sum(weights)
    return [
        Wording(text, pattern, test_only, weight * scale)
        for (text, (pattern, test_only)), weight in zip(found.items(), weights, strict=True)
    ]


@cache
def _bank() -> dict[str, Any]:
    file = resources.files("demogen.datasets_scripts.paraphrase") / "bank.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _parse(template: str) -> _Parts:
    verbs, relations, adverbs = ("|".join(_bank()[name]) for name in ("verbs", "relations", "adverbs"))
    clause = rf" (?:(that is|and) )?({relations}) ((?:an?|the) \{{[0-9]+\}})"
    match = re.fullmatch(
        rf"(?P<verb>{verbs}) (?P<article>an?|the) \{{1\}}(?:{clause})*(?: (?P<adverb>{adverbs}))?", template
    )
    if match is None:
        raise InputError(f"the bank has no wordings for {template!r}; give --model")
    clauses = [_Clause(*found) for found in re.findall(clause, template)]
    return _Parts(match["verb"], match["article"], clauses, match["adverb"])


def _thing(parts: _Parts, phrases: Phrases, draws: random.Random) -> str:
    """The target and its relations. Which description a clause belongs to never changes."""
    links = [clause.link for clause in parts.clauses]
    clauses = list(parts.clauses)
    if all(link == "and" for link in links[1:]):
        draws.shuffle(clauses)
    words = [draws.choice([parts.article, "the"]), "{1}"]
    for link, clause in zip(links, clauses, strict=True):
        if link or draws.random() < 0.5:
            words.append(_choose(phrases["and_is" if link == "and" else "that_is"], draws))
        words += [_choose(_bank()["relations"][clause.relation], draws), clause.other]
    return " ".join(words)


def _expand(text: str, phrases: Phrases, draws: random.Random) -> str:
    def phrase(match: re.Match[str]) -> str:
        name, is_optional, argument = match.groups()
        if is_optional and draws.random() >= _OPTIONAL_SHARE:
            return ""
        chosen = _expand(_choose(phrases[name], draws), phrases, draws)
        if argument in (None, "_"):
            return chosen
        return chosen.replace("_", _expand(f"{{{argument}}}", phrases, draws))

    return _SLOT.sub(phrase, text)


def _choose(options: Sequence[str], draws: random.Random) -> str:
    return draws.choices(options, cum_weights=_running_weights(len(options)))[0]


def _falling_weights(count: int) -> list[float]:
    """The Zipf-Mandelbrot law: as in speech, a few choices are common and most are rare."""
    return [1 / (rank + 5) for rank in range(count)]


@cache
def _running_weights(count: int) -> list[float]:
    return list(itertools.accumulate(_falling_weights(count)))
