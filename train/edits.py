"""Fit the text recipe's analogies: count what instructions are made of, and try the rewrites on `dev`."""

import math
from collections import Counter
from dataclasses import replace

from demogen.train.composer import weigh_voters
from demogen.train.familiarity import DEV_INSTRUCTIONS, RAREST, count_instructions, word_kinds
from demogen.train.grounding import READ, ground_scenes, shuffled_numbers
from demogen.train.workshop import Workshop, is_solved_by
from modeling_demogen.analogy import REWRITES
from modeling_demogen.compose_rewrites import RewritesComposer, rewrite_ballots
from modeling_demogen.propose_edits import OTHER, EditProposer, answer_key, split_words
from modeling_demogen.records import Record
from modeling_demogen.scenes import Scene, scene_of

OPEN_SHARE = 0.005  # of dev. If more has a rare word, such words are ordinary: names, numbers and so on
TRIED_QUERIES = 64
RELIABLE = 0.8  # the share of a rewrite's answers that must be right, unless it has hardly been tried
FEWEST_BALLOTS = 3


def fit_edits(part: EditProposer, workshop: Workshop) -> None:
    train, dev = workshop.train, workshop.dev[:DEV_INSTRUCTIONS]
    texts = Counter(row["instruction"] for row in train)
    written = Counter(word for text in texts for word in set(split_words(text)))
    uses = Counter(word for text in texts for word in {word.casefold() for word in split_words(text)})

    def has_rare_word(row: Record) -> bool:
        return any(uses[word.casefold()] <= RAREST for word in split_words(row["instruction"]))

    # A rare word is the likeliest to be private, so it is kept only where analogy needs it.
    is_open = sum(map(has_rare_word, dev)) > max(2, OPEN_SHARE * len(dev))
    spellings = {word.casefold(): word for word, _ in reversed(written.most_common())}
    kept = sorted(word for word in spellings if not is_open or uses[word] > RAREST)
    part.set_spellings([spellings[word] for word in kept])

    def scene(row: Record) -> Scene:
        words, entities = scene_of(row)
        return Scene([word if uses[word] > RAREST or not is_open else "" for word in words], entities)

    if any(row.get("state") for row in train):
        part.grounding = ground_scenes(
            [scene(train[i]) for i in shuffled_numbers(len(train))], [*map(scene, dev[:READ])]
        )
        part.grounding.names.pop("", None)
    in_train, in_dev = (Counter(part.encode(row["instruction"]) for row in rows) for rows in (train, dev))
    kinds = word_kinds(part.grounding, enumerate(kept, OTHER + 1))
    part.familiarity = count_instructions(in_train, in_dev, kinds)
    if is_open:  # no row is kept whole
        part.familiarity = replace(part.familiarity, exemplars={}, rare_words=frozenset())
    whole = (row for row in train if not row.get("state"))
    part.answers = {
        answer_key(row["instruction"]): row["actions"]
        for row in whole
        if part.encode(row["instruction"]) in part.familiarity.exemplars
    }


def fit_rewrites(part: RewritesComposer, workshop: Workshop) -> None:
    """Dev's queries are familiar, but get squares all the same."""
    if not workshop.settings.icl.rewrites:
        return
    count = TRIED_QUERIES // 4 if is_solved_by(workshop.teachers()) else TRIED_QUERIES
    rows = workshop.dev[:: math.ceil(len(workshop.dev) / count)]
    work = workshop.run.proposed([row | {"id": number} for number, row in enumerate(rows)])
    ballots = [rewrite_ballots(each.parsed.query, each.supports, REWRITES) for each in work]
    answers = [rows[each.parsed.query["id"]]["actions"] for each in work]
    cast = Counter(ballot.voter for found in ballots for ballot in found)
    weights = weigh_voters(list(REWRITES), ballots, answers)
    proven = {
        name for name in weights if cast[name] >= FEWEST_BALLOTS and weights[name] >= -math.log(1 - RELIABLE)
    }
    # Where analogy holds at all, a rewrite that dev had no use for keeps its small say.
    part.weights = {
        name: weights[name] for name in weights if name in proven or (proven and cast[name] < FEWEST_BALLOTS)
    }
