"""Supports made with the world's own grammar and solver. They read no annotation and no gold action."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from demogen.datasets_scripts.strategies.examples import read_examples
from demogen.datasets_scripts.strategies.registry import Resources, Strategy, register_strategy
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION, WORLDS, grid
from demogen.datasets_scripts.worlds.grid import Description, State, Thing
from demogen.datasets_scripts.worlds.gscan import language as gscan
from demogen.datasets_scripts.worlds.gsrr import language as gsrr
from demogen.datasets_scripts.worlds.reascan import language as reascan
from modeling_demogen import InputError
from modeling_demogen.candidates import query_random
from modeling_demogen.records import Record, clean_state

Command = Any  # of whichever world

# "cautiously" is never swapped in: Split G is about seeing it only once.
_SWAPPED_ADVERBS = ("while spinning", "while zigzagging", "hesitantly", None)
_SPLIT_H = ("pull", "while spinning")


class Oracle(Strategy):
    oracle = True

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        if resources.data.world not in WORLDS:
            raise InputError(
                f"{resources.data.folder}: the strategy {self.name} is an oracle, and these examples come "
                "from no world whose rules are known; choose demogen, covr or gandr"
            )
        if ORIGINAL_INSTRUCTION in resources.data.schema.names:
            raise InputError(
                f"{resources.data.folder}: the strategy {self.name} has no meaning here: it knows only the "
                "world's own grammar, and these instructions are paraphrased; choose demogen, covr or gandr"
            )
        self.world = WORLDS[resources.data.world]
        self._words, self._symbols = set(resources.processor.words), set(resources.processor.symbols)

    def __call__(self, queries: Sequence[Record], count: int) -> list[list[Record]]:
        found = []
        for query in queries:
            random = query_random(self.resources.processor.encode_query(query), self.resources.seed)
            command, state = self.world.parse(query["instruction"]), clean_state(query.get("state"))
            found.append(
                list(islice(filter(self._is_readable, self.supports(command, state, random)), count))
            )
        return found

    @abstractmethod
    def supports(self, command: Command, state: State, random: np.random.Generator) -> Iterator[Record]: ...

    def solved(self, command: Command, state: State, target: Thing) -> Record:
        return {"instruction": command.text, "actions": self.world.act(command, state, target), "score": 0.0}

    def _is_readable(self, support: Record) -> bool:
        """A small `train` may lack some of the world's words or actions, and then so do the models."""
        return {*support["instruction"].split(" ")} <= self._words and {*support["actions"]} <= self._symbols


def variations(command: Command) -> list[Command]:
    """The command with each other verb, and then with each other adverb or none."""
    verbs = [command._replace(verb=verb) for verb in grid.VERBS]
    adverbs = [command._replace(adverb=adverb) for adverb in _SWAPPED_ADVERBS if adverb in _adverbs(command)]
    return [varied for varied in verbs + adverbs if varied != command]


def _adverbs(command: Command) -> tuple[str | None, ...]:
    return (None,) if isinstance(command, gsrr.Command) else (None, *grid.ADVERBS)


@register_strategy("heuristic")
class Heuristic(Oracle):
    """Appendix G: the query's own target with another verb or adverb, but in gSCAN never Split H's pair."""

    excluded: tuple[tuple[str, str], ...] = (_SPLIT_H,)

    def supports(self, command: Command, state: State, random: np.random.Generator) -> Iterator[Record]:
        if (target := self.world.referent(command, state)) is not None:
            for varied in variations(command):
                if self.world.name != "gscan" or (varied.verb, varied.adverb) not in self.excluded:
                    yield self.solved(varied, state, target)


@register_strategy("heuristic-no-exclusions")
class HeuristicWithoutExclusions(Heuristic):
    """The variant behind the paper's figures, whose training supports show Split H's pair."""

    excluded = ()


@register_strategy("random")
class RandomInstructions(Oracle):
    """RD: any verb and adverb, for objects other than the target that share a word with the query."""

    def supports(self, command: Command, state: State, random: np.random.Generator) -> Iterator[Record]:
        target = self.world.referent(command, state)
        objects = sorted(state[1:], key=lambda thing: (thing["row"], thing["column"]))
        named = [(name, thing) for thing in objects if (name := self._name(command, state, thing))]
        chosen = [(name, thing) for name, thing in named if thing is not target and _overlap(name, command)]
        chosen = chosen or [(name, thing) for name, thing in named if thing is target]
        if not chosen and target is not None:
            chosen = [(command, target)]  # it may take all of the query's clauses to single the target out
        options = list(product(chosen, grid.VERBS, _adverbs(command)))
        for place in random.permutation(len(options)):
            (name, thing), verb, adverb = options[place]
            if (varied := name._replace(verb=verb, adverb=adverb)) != command:
                yield self.solved(varied, state, thing)

    def _name(self, command: Command, state: State, thing: Thing) -> Command | None:
        """The command about `thing`, by colour, shape and any size word that it takes to single it out."""
        for size_word in (None, *grid.SIZE_WORDS):
            for named in _about(
                command, Description(thing.get("color"), size_word, thing["shape"]), state, thing
            ):
                if self.world.referent(named, state) is thing:
                    return named
        return None


def _about(command: Command, said: Description, state: State, thing: Thing) -> Iterator[Command]:
    """The simplest commands that the grammar has for a description. GSRR's need a neighbour."""
    if isinstance(command, gscan.Command):
        yield command._replace(**said._asdict())
    elif isinstance(command, reascan.Command):
        yield reascan.Command(command.verb, (said,), (), command.adverb)
    else:
        for other in sorted(state[1:], key=lambda other: (other["row"], other["column"])):
            offset = (thing["row"] - other["row"], thing["column"] - other["column"])
            for relation in (name for name, offsets in gsrr.RELATIONS.items() if offset in offsets):
                yield gsrr.Command(
                    command.verb, said, relation, Description(other["color"], None, other["shape"])
                )


def _overlap(one: Command, other: Command) -> bool:
    return bool({*_target_words(one)} & {*_target_words(other)} - {None})


def _target_words(command: Command) -> Description:
    if isinstance(command, gscan.Command):
        return Description(command.color, command.size_word, command.shape)
    return command.target if isinstance(command, gsrr.Command) else command.descriptions[0]


@register_strategy("other-states")
class OtherStates(Oracle):
    """OS: for each of the heuristic's instructions, a random training example that has it."""

    other_states = True

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        if self.world.name == "reascan":
            raise InputError(
                f"{resources.data.folder}: the strategy {self.name} has no meaning on ReaSCAN, whose train "
                "has each relative clause with only one verb and adverb; choose heuristic or random"
            )
        self._examples = read_examples(resources.data)
        ids = self._examples.instruction_ids
        rows = np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])
        self._rows = dict(zip(self._examples.instructions, rows, strict=True))

    def supports(self, command: Command, state: State, random: np.random.Generator) -> Iterator[Record]:
        for varied in variations(command):
            if varied.text in self._rows:
                yield self._examples.record(random.choice(self._rows[varied.text])) | {"score": 0.0}
