"""The bundle: all that it takes to answer an unlabelled query."""

import copy
import hashlib
import json
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PreTrainedConfig

from .answering import ParsedQuery as ParsedQuery
from .answering import (
    Working,
    answer_by_analogy,
    answer_in_context,
    as_record,
    doubts_of,
    draft,
    ground,
    judge_drafts,
    refuse_warned,
)
from .configuration_demogen import (
    BootstrapConfig,
    DemoGenConfig,
    GeneratorConfig,
    InContextConfig,
    SupportSettings,
    check_settings,
)
from .familiarity import FAMILIARITY_FILE
from .grounding import GROUNDING_FILE, Grounding
from .hub import SavedFiles
from .modeling_parts import BootstrapModel, GeneratorModel, InContextModel
from .pipeline_demogen import CUSTOM_PIPELINES
from .processing_demogen import DemoGenProcessor
from .records import InputError, Record, clean_instruction, in_known_words, located, refuse_near_misses
from .retrieval import DESCRIPTION, Retriever
from .rules import BaseRule, is_crowded, take_phrases
from .seq2seq import DemoGenPreTrainedModel
from .supports import (
    GENERATING,
    Support,
    sample_supports,
)
from .teaching import Example, Lesson, Usage, learn_rules, read_example

QUERIES_AT_ONCE = 1024
QUERY_FIELDS = ("id", "instruction", "state", "image")
_RETRIEVAL = "retrieval"  # the subfolder of a retriever
# Fields of a config that change no answer, and those that `fingerprint` reads from the parts themselves.
_LABELS = {"format_version", "system", "oracle", *(each.name for each in fields(PreTrainedConfig))}
_NESTED = {"generator_config", "bootstrap_config", "icl_config", "support_settings"}


def _nested_config(part: DemoGenPreTrainedModel) -> dict[str, Any]:
    return {name: value for name, value in part.config.to_diff_dict().items() if name != "auto_map"}


def _chosen(settings: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, so that a release which adds one changes no fingerprint."""
    default, names = type(settings)(), {each.name for each in fields(settings)} - _LABELS - _NESTED
    return {name: value for name in names if (value := getattr(settings, name)) != getattr(default, name)}


class DemoGenModel(DemoGenPreTrainedModel):
    """The generator, the bootstrap, the in-context model, the processor and the support settings.

    A baseline has no in-context model, and a bundle whose supports come from elsewhere has no generator.
    Users call `predict`, `answer` and `teach`. The rest of the package also has `parse` with
    `predict_parsed`, `answer_parsed`, `draft_parsed`, `drafted` and `worked_out`, and `with_rules`,
    `set_rules` and `fingerprint`.
    """

    config: DemoGenConfig
    _auto_class = "AutoModel"

    def __init__(self, config: DemoGenConfig) -> None:
        super().__init__(config)
        # Into the config's own dict, which is what gets saved: the installed package hides this attribute.
        config.__dict__["custom_pipelines"] = copy.deepcopy(CUSTOM_PIPELINES)
        generator, icl = config.generator_config, config.icl_config
        self.generator = None if generator is None else GeneratorModel(GeneratorConfig(**generator))
        self.bootstrap = BootstrapModel(BootstrapConfig(**config.bootstrap_config))
        self.icl = None if icl is None else InContextModel(InContextConfig(**icl))
        for part in self.children():
            part.config._attn_implementation = config._attn_implementation
        for name in ("output_hidden_states", "output_attentions", "return_dict"):
            if bool(getattr(config, name)) != (name == "return_dict"):
                raise InputError(f"{name} has no meaning for a bundle; give it to one of its three models")
        self.processor: DemoGenProcessor
        self.retriever: Retriever | None = None
        self.usage = Usage()
        self.grounding: Grounding | None = None
        self.post_init()

    @classmethod
    def from_parts(
        cls,
        generator: GeneratorModel | None,
        bootstrap: BootstrapModel,
        icl: InContextModel | None,
        processor: DemoGenProcessor,
        support_settings: SupportSettings,
        retriever: Retriever | None = None,
        **config: Any,
    ) -> "DemoGenModel":
        """Bundle trained models. `config` holds the other fields of `DemoGenConfig`."""
        given = {"generator": generator, "bootstrap": bootstrap, "icl": icl}
        parts = {name: part for name, part in given.items() if part is not None}
        config |= {f"{name}_config": _nested_config(part) for name, part in parts.items()}
        bundle = cls(DemoGenConfig(support_settings=asdict(support_settings), **config))
        for name, part in parts.items():
            getattr(bundle, name).load_state_dict(part.state_dict())
        bundle._attach(processor)
        bundle.retriever, bundle.bootstrap.familiarity = retriever, bootstrap.familiarity
        return bundle.eval()

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            "resize_token_embeddings has no meaning for a bundle, whose words are its processor's; "
            "call it on one of the three models, or train on new words with --init-from"
        )

    def _load_companions(self, files: SavedFiles) -> None:
        check_settings(self.support_settings)
        self._attach(DemoGenProcessor._from_files(files))
        self.set_rules(self.rules)  # which checks them
        self.usage, self.grounding = Usage.load(files), Grounding.load(files)
        self.bootstrap._load_companions(files)
        if self.config.calibration is not None and not (self.grounding and self.bootstrap.familiarity):
            raise InputError(f"{FAMILIARITY_FILE if self.grounding else GROUNDING_FILE} is missing")
        if self.config.strategy not in GENERATING and files.find(f"{_RETRIEVAL}/{DESCRIPTION}"):
            self.retriever = Retriever.load(
                lambda name: files.require(f"{_RETRIEVAL}/{name}"), self.processor
            )
        results = getattr(self.config, "results", None)
        if results and results.get("measured_on") == self._first_fingerprint():
            results["measured_on"] = self.fingerprint()

    def _save_companions(self, folder: Path) -> None:
        self.processor.save_pretrained(folder)
        self._save_learned(folder)

    def _save_learned(self, folder: Path) -> None:
        """Save all that training left beside the weights. `fingerprint` covers whatever is written here."""
        self.usage.save(folder)
        self.bootstrap._save_companions(folder)
        if self.grounding is not None:
            self.grounding.save(folder)
        if self.retriever is not None:
            self.retriever.save(folder / _RETRIEVAL)

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        """Write all that `pipeline("demogen", model=...)` needs. Results stay only while they are true."""
        for name, part in self.named_children():
            setattr(self.config, f"{name}_config", _nested_config(part))  # a limit may have been tuned there
        results = getattr(self.config, "results", None)
        if results and results.get("measured_on") != self.fingerprint():
            warnings.warn(
                "the bundle has changed since its evaluation; its results are dropped", stacklevel=2
            )
            del self.config.results
        super().save_pretrained(save_directory, *args, **kwargs)

    def fingerprint(self) -> str:
        """Changes with all that can change an answer: weights, configs, vocabularies and companions."""
        parts = {name: _chosen(part.config) for name, part in self.named_children()}
        settings = [_chosen(self.config), _chosen(self.support_settings), parts, self.processor.fingerprint()]
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, weight in sorted(self.state_dict().items()):
            digest.update(f"{name} {weight.dtype}".encode() + weight.float().cpu().numpy().tobytes())
        with TemporaryDirectory() as folder:
            self._save_learned(Path(folder))
            for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
                digest.update(path.name.encode() + path.read_bytes().replace(b"\r\n", b"\n"))
        return digest.hexdigest()[:16]

    def _first_fingerprint(self) -> str:
        """The narrower one that release 0.1 stored with a bundle's results."""
        limits = [
            self.generator and self.generator.config.surprise_limit,
            self.icl and self.icl.config.veto_limit,
        ]
        settings = [self.config.support_settings, self.config.strategy, self.config.seed, limits]
        settings += self.config.rules
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for _, weight in sorted(self.state_dict().items()):
            digest.update(weight.float().cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def _attach(self, processor: DemoGenProcessor) -> None:
        for part in self.children():
            for name, size in processor.model_sizes().items():
                if (expected := getattr(part.config, name)) != size:
                    raise InputError(f"the processor has {name} {size}, but the models have {expected}")
        self.processor = processor

    @property
    def support_settings(self) -> SupportSettings:
        return SupportSettings(**self.config.support_settings)

    @property
    def rules(self) -> list[BaseRule]:
        return [BaseRule.from_dict(stored) for stored in self.config.rules]

    def set_rules(self, rules: Sequence[BaseRule]) -> None:
        self.config.rules = [rule.to_dict() for rule in rules]
        self.config.stamp_format()

    def with_rules(self, rules: Sequence[BaseRule]) -> "DemoGenModel":
        """A view of the same weights that has these rules in place of this bundle's."""
        view = copy.copy(self)
        view.config = copy.copy(self.config)
        view.set_rules(rules)
        return view

    def teach(self, examples: Record | Iterable[Record | Example], phrase: str | None = None) -> list[Lesson]:
        """Learn a rule for each new word or phrase in the examples, which need `actions`. No weight changes.

        Args:
            phrase: The one phrase to teach. The default is each example's unknown words, or else its taught
                phrase, whose rule is then replaced.

        Returns:
            For each phrase, what was learned. Print it to read the rule, and which others also fit.

        Raises:
            InputError: No rule explains all the examples of some phrase. The bundle is then as it was.
        """
        records = [examples] if isinstance(examples, Mapping | str) else examples
        read = [
            row if isinstance(row, Example) else read_example(f"example {number}", row)
            for number, row in enumerate(records, 1)
        ]
        rules, lessons = learn_rules(self, read, phrase)
        if rules != self.rules:
            self.set_rules(rules)
            self.config.__dict__.pop("results", None)  # they were measured with other rules
        return lessons

    @property
    def needs_given_supports(self) -> bool:
        generates = self.generator is not None and self.config.strategy in GENERATING
        return self.icl is not None and not generates and self.retriever is None

    @property
    def composes(self) -> bool:
        """Whether unfamiliar queries are answered by analogy."""
        return self.icl is not None and self.icl.config.architecture == "composer"

    def predict(
        self,
        queries: Record | Sequence[Record],
        seed: int | None = None,
        allow_unknown_words: bool = False,
        strict: bool = False,
    ) -> Any:
        """Answer one query or a list. Only a query's `instruction` and its `state` or `image` are read.

        A word that training never had is an error. With `allow_unknown_words` it is read as a known word that
        is spelt nearly the same, or else left out, and the record's `warnings` say so. With `strict`, any
        warning is an error.

        Returns:
            For each query, a record with its `instruction`, its `id` if it had one, and:
            `actions`, the answer; `supports`, those used, best first; `draft`, the bootstrap's own answer;
            `answered_by`, "draft" or "icl"; `dropped_supports`, how many did not fit in the context; and
            `finished`, false if decoding gave up before the answer ended. Where a taught phrase was used,
            `rules` names its rule, and the supports and the draft are in known words.

            A bundle that was trained after release 0.1 adds `familiar`, `referent`, `confidence`, `warnings`
            and `analogy`, which docs/api.md describes.
        """
        if isinstance(queries, Mapping):
            return self.predict([queries], seed, allow_unknown_words, strict)[0]
        if isinstance(queries, str) or not isinstance(queries, Sized):
            raise InputError(
                'a query is a dict such as {"instruction": ..., "state": ...}; give one or a list'
            )
        parsed = []
        for number, query in enumerate(queries, 1):
            with located(f"query {number}"):
                parsed.append(self.parse(query, allow_unknown_words))
        predictions = self.predict_parsed(parsed, seed)
        for number, prediction in enumerate(predictions if strict else (), 1):
            with located(f"query {number}"):
                refuse_warned(prediction)
        return predictions

    def predict_parsed(
        self, parsed: Sequence[ParsedQuery], seed: int | None = None, list_supports: bool = True
    ) -> list[Record]:
        """As `predict`, for what `parse` returned.

        Without `list_supports`, a bundle may skip supports that an answer does not depend on. Such a record
        has `familiar` true and no `supports`.
        """
        predictions: list[Record] = []
        for start in range(0, len(parsed), QUERIES_AT_ONCE):
            work = self.drafted(parsed[start : start + QUERIES_AT_ONCE])
            predictions += map(self._record, self.worked_out(work, seed, list_supports))
        return predictions

    def forward(self, queries: Record | Sequence[Record], seed: int | None = None, **options: Any) -> Any:
        return self.predict(queries, seed, **options)

    def parse(self, query: Record, allow_unknown_words: bool = False) -> ParsedQuery:
        """Check a query, and put it in words that the models know."""
        if not isinstance(query, Mapping):
            raise InputError(f"a query needs an instruction and a state, not {reprlib.repr(query)}")
        plain = {name: query[name] for name in QUERY_FIELDS if name in query}
        rules, words = self.rules, self.processor.words
        taught = [word for rule in rules for word in rule.phrase.split(" ")]
        instruction, notes = clean_instruction(query.get("instruction")), list[str]()
        if allow_unknown_words and rules:
            instruction, notes = in_known_words(instruction, {*words, *taught})
        given = instruction
        instruction, used = take_phrases(given, rules)
        if not instruction:
            raise InputError(f"the taught phrase {used[0].phrase!r} needs an instruction to go with")
        if allow_unknown_words:
            instruction, more = in_known_words(instruction, set(words))
            notes += more
        elif rules:
            refuse_near_misses(instruction, words, [rule.phrase for rule in rules])
        plain["instruction"] = instruction
        episode = self.processor.encode_query(plain, self.bootstrap.config.sees_far)
        doubts = self.processor.beyond_training(episode) + [
            f"{rule.phrase!r} is read as {rule.stand_in!r}, so the two get the same actions here"
            for rule in used
            if is_crowded(rule, given)
        ]
        return ParsedQuery(query["instruction"], plain, episode, [*notes, *doubts], used, bool(notes))

    def answer(self, queries: Sequence[Record], supports: Sequence[Sequence[Record]]) -> list[Record]:
        """As `predict`, but from the given supports: for each query, a list of records, best first.

        A baseline reads none of them, and gives the bootstrap's own answer. So does a bundle that composes by
        analogy, if the query is familiar or its supports hold no square.
        """
        if len(supports) != len(queries):
            raise InputError(f"there are {len(queries)} queries, but {len(supports)} lists of supports")
        return self.answer_parsed([self.parse(query) for query in queries], supports)

    def answer_parsed(
        self, parsed: Sequence[ParsedQuery], supports: Sequence[Sequence[Record]]
    ) -> list[Record]:
        """As `answer`, for what `parse` returned."""
        work = self.drafted(parsed)
        if self.icl is not None:
            self._give_supports(work, supports)
        return list(map(self._record, self._answered(work)))

    def draft_parsed(self, parsed: Sequence[ParsedQuery]) -> list[Record]:
        """The bootstrap's own answers, as records."""
        return list(map(self._record, self.drafted(parsed)))

    def drafted(self, parsed: Sequence[ParsedQuery]) -> list[Working]:
        """The first half of `predict_parsed`."""
        work = draft(parsed, self.bootstrap)
        if work and (self.composes or self.grounding is not None):
            judge_drafts(work, self.bootstrap)
        if self.grounding is not None:
            ground(work, self.grounding, self.processor, self.bootstrap)
        return work

    def worked_out(
        self, work: list[Working], seed: int | None = None, list_supports: bool = False
    ) -> list[Working]:
        """The second half: find supports, and answer from them."""
        skips = self.composes and self.support_settings.draft and not list_supports
        needy = [each for each in work if not (skips and each.is_trusted)]
        self._find_supports(needy, self.config.seed if seed is None else seed)
        return self._answered(work)

    def _find_supports(self, work: Sequence[Working], seed: int) -> None:
        if self.needs_given_supports:
            raise InputError(
                f"this bundle cannot make the supports of its strategy {self.config.strategy!r}; "
                "pass them to its `answer(queries, supports)`"
            )
        settings, processor = self.support_settings, self.processor
        if self.retriever is not None and work:
            drafts = [processor.decode_actions(each.draft) for each in work]
            queries, actions = [each.parsed.query for each in work], self.retriever.method == "gandr"
            self._give_supports(work, self.retriever(queries, drafts if actions else None, settings.count))
        elif self.generator is not None and self.icl is not None and work:
            episodes = [each.parsed.episode for each in work]
            found = sample_supports(
                self.generator, self.bootstrap, processor, episodes, settings, seed, self.config.strategy
            )
            for each, supports in zip(work, found, strict=True):
                each.supports = supports

    def _give_supports(self, work: Sequence[Working], supports: Sequence[Sequence[Record]]) -> None:
        for each, found in zip(work, supports, strict=True):
            episodes = self.processor.encode_supports(found, each.parsed.episode)
            each.supports = list(map(Support, found, episodes))

    def _answered(self, work: list[Working]) -> list[Working]:
        if self.icl is not None and self.composes:
            answer_by_analogy(work, self.icl, self.bootstrap, self.support_settings.draft)
        elif self.icl is not None:
            answer_in_context(work, self.icl, self.support_settings)
        return work

    def _record(self, work: Working) -> Record:
        doubts = doubts_of(work, self.processor, self.bootstrap, self.config.calibration or {})
        return as_record(work, self.processor, self.bootstrap) | doubts
