"""The bundle: all that it takes to answer an unlabelled query. `answering` has the pipeline itself."""

import copy
import hashlib
import json
import reprlib
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import asdict, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from transformers import PreTrainedConfig

from .answering import Answering, actions_of, refuse_warned, refused
from .answering import ParsedQuery as ParsedQuery
from .configuration_demogen import (
    BootstrapConfig,
    DemoGenConfig,
    GeneratorConfig,
    InContextConfig,
    SupportSettings,
    check_settings,
)
from .familiarity import FAMILIARITY_FILE
from .form import Form
from .grounding import GROUNDING_FILE, Grounding
from .hub import SavedFiles
from .lessons import Lesson
from .modeling_base import DemoGenPreTrainedModel
from .modeling_parts import BootstrapModel, GeneratorModel, InContextModel
from .part_files import digest_of, load_part, save_part
from .parts import Query, Solver
from .pipeline_demogen import CUSTOM_PIPELINES
from .processing_demogen import DemoGenProcessor
from .prompting import Prompting, prompts
from .records import (
    InputError,
    Record,
    as_known,
    clean_instruction,
    in_known_words,
    list_entities,
    located,
    refuse_near_misses,
)
from .registry import BUILT_IN
from .retrieval import Retriever
from .rules import BaseRule, is_crowded, spelt_as, take_phrases
from .taught_examples import Example, read_example
from .teaching import learn_rules
from .usage import Usage

QUERIES_AT_ONCE = 1024
MOST_ALTERNATIVES = 64
QUERY_FIELDS = ("id", "instruction", "state", "image")
_RETRIEVAL = "retrieval"  # the subfolder of a retriever
# Fields of a config that change no answer, and those that `fingerprint` reads from the parts themselves.
_LABELS = {
    "format_version",
    "system",
    "oracle",
    "part_files",
    *(each.name for each in fields(PreTrainedConfig)),
}
_NESTED = {"generator_config", "bootstrap_config", "icl_config", "support_settings"}


def _nested_config(part: DemoGenPreTrainedModel) -> dict[str, Any]:
    return {name: value for name, value in part.config.to_diff_dict().items() if name != "auto_map"}


def _chosen(settings: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, so that a release which adds one changes no fingerprint."""
    default, names = type(settings)(), {each.name for each in fields(settings)} - _LABELS - _NESTED
    return {name: value for name in names if (value := getattr(settings, name)) != getattr(default, name)}


class DemoGenModel(DemoGenPreTrainedModel):
    """A solver, proposers and composers, with the taught rules that edit their answers.

    Attributes:
        parts: All of them, by name.
        generator, bootstrap, icl, processor: The paper's three models and their vocabularies. Each is None
            if no part works with it.
    """

    config: DemoGenConfig
    _auto_class = "AutoModel"

    def __init__(self, config: DemoGenConfig) -> None:
        super().__init__(config)
        # Into the config's own dict, which is what gets saved: the installed package hides this attribute.
        config.__dict__["custom_pipelines"] = copy.deepcopy(CUSTOM_PIPELINES)
        generator, bootstrap, icl = config.generator_config, config.bootstrap_config, config.icl_config
        self.generator: Any = GeneratorModel(GeneratorConfig(**generator)) if generator else None
        self.bootstrap: Any = BootstrapModel(BootstrapConfig(**bootstrap)) if bootstrap else None
        self.icl: Any = InContextModel(InContextConfig(**icl)) if icl else None
        if not bootstrap:  # `transformers` asks a model's first weight for its device and its type
            self.anchor = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
        for part in self.children():
            part.config._attn_implementation = config._attn_implementation
        for name in ("output_hidden_states", "output_attentions", "return_dict"):
            if bool(getattr(config, name)) != (name == "return_dict"):
                raise InputError(f"{name} has no meaning for a bundle; give it to one of its three models")
        self.processor: Any = None
        self.retriever: Retriever | None = None
        self.usage = Usage()
        self.grounding: Grounding | None = None
        self.parts: dict[str, Any] = {}
        self._part_digests: dict[str, str] = {}
        self.post_init()

    @classmethod
    def from_parts(
        cls,
        generator: GeneratorModel | None,
        bootstrap: BootstrapModel | None,
        icl: InContextModel | None,
        processor: DemoGenProcessor | None,
        support_settings: SupportSettings,
        retriever: Retriever | None = None,
        parts: Mapping[str, Any] | None = None,
        **config: Any,
    ) -> "DemoGenModel":
        """Bundle trained models and fitted `parts`. `config` holds the other fields of `DemoGenConfig`."""
        given = {"generator": generator, "bootstrap": bootstrap, "icl": icl}
        models = {name: model for name, model in given.items() if model is not None}
        config |= {f"{name}_config": _nested_config(model) for name, model in models.items()}
        bundle = cls(DemoGenConfig(support_settings=asdict(support_settings), **config))
        for name, model in models.items():
            getattr(bundle, name).load_state_dict(model.state_dict())
        if bootstrap is not None:
            bundle._take_processor(processor)
            bundle.retriever, bundle.bootstrap.familiarity = retriever, bootstrap.familiarity
        bundle._take_parts(lambda name: (parts or {}).get(name) or BUILT_IN[name]())
        return bundle.eval()

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            "resize_token_embeddings has no meaning for a bundle, whose words are its processor's; "
            "call it on one of the three models, or train on new words with --init-from"
        )

    def _apply(self, change: Any, *args: Any, **kwargs: Any) -> Any:
        """A part's weights are saved in its own folder, but move and change their type with the bundle."""
        for module in (module for part in self.parts.values() for module in part.modules()):
            module._apply(change, *args, **kwargs)
        return super()._apply(change, *args, **kwargs)

    def _load_companions(self, files: SavedFiles) -> None:
        check_settings(self.support_settings)
        self.set_rules(self.rules)  # which checks them
        self.usage = Usage.load(files)
        if self.bootstrap is not None:
            self._take_processor(DemoGenProcessor._from_files(files))
            self.grounding = Grounding.load(files)
            self.bootstrap._load_companions(files)
            if self.config.calibration is not None and not (self.grounding and self.bootstrap.familiarity):
                raise InputError(f"{FAMILIARITY_FILE if self.grounding else GROUNDING_FILE} is missing")
        if self.icl is not None and self.config.strategy in ("covr", "gandr"):
            self.retriever = Retriever.load(
                lambda name: files.require(f"{_RETRIEVAL}/{name}"), self.processor
            )

        def loaded(name: str) -> Any:
            part, paths = load_part(name, files, self.config.part_files.get(name, []))
            self._part_digests |= {name: digest_of(paths)} if paths else {}
            return part

        self._take_parts(loaded)
        for module in (module for part in self.parts.values() for module in part.modules()):
            module.to(self.device)
        if (results := getattr(self.config, "results", None)) and "bundle" not in results:
            results["measured_on"] = self.fingerprint()  # the earliest results name only the weights

    def _save_companions(self, folder: Path) -> None:
        if self.processor is not None:
            self.processor.save_pretrained(folder)
        self._save_learned(folder)
        saved = {name: files for name, part in self.parts.items() if (files := save_part(name, part, folder))}
        self.config.part_files = {name: list(files) for name, files in saved.items()}
        # Equal parts need not give equal bytes, and the results hold for them all the same.
        self._part_digests = {name: digest_of(files.values()) for name, files in saved.items()}
        if saved and (results := getattr(self.config, "results", None)):
            results["measured_on"] = self.fingerprint()

    def _save_learned(self, folder: Path) -> None:
        """Save all that training left beside the weights. `fingerprint` covers whatever is written here."""
        self.usage.save(folder)
        if self.bootstrap is not None:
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
        vocabularies = self.processor and self.processor.fingerprint()
        settings = [_chosen(self.config), _chosen(self.support_settings), parts, vocabularies]
        settings += sorted(self._part_digests.items())
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for name, weight in sorted(self.state_dict().items()):
            digest.update(f"{name} {weight.dtype}".encode() + weight.float().cpu().numpy().tobytes())
        with TemporaryDirectory() as folder:
            self._save_learned(Path(folder))
            for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
                digest.update(path.name.encode() + path.read_bytes().replace(b"\r\n", b"\n"))
        return digest.hexdigest()[:16]

    def _take_processor(self, processor: Any) -> None:
        for part in self.children():
            for name, size in processor.model_sizes().items():
                if (expected := getattr(part.config, name)) != size:
                    raise InputError(f"the processor has {name} {size}, but the models have {expected}")
        self.processor = processor

    def _take_parts(self, make: Callable[[str], Any]) -> None:
        solver, proposers, composers = self.part_names
        self.parts = {name: make(name) for name in dict.fromkeys([solver, *proposers, *composers])}
        for part in self.parts.values():
            part.attach(self)

    @property
    def part_names(self) -> tuple[str, list[str], list[str]]:
        """Of the solver, the proposers and the composers."""
        config = self.config
        if config.solver is not None:
            return config.solver, config.proposers, config.composers
        if self.icl is None:
            return "bootstrap", [], []
        can_propose = config.strategy in BUILT_IN and (self.generator or self.retriever) is not None
        composer = "squares" if self.icl.config.architecture == "composer" else "in-context"
        return "bootstrap", [config.strategy] * can_propose, [composer]

    @property
    def solver(self) -> Solver:
        return self.parts[self.part_names[0]]

    @property
    def can_fork(self) -> bool:
        """A plug-in or a retriever may hold threads and connections, which a forked process would lack."""
        return self.retriever is None and self.parts.keys() <= BUILT_IN.keys()

    @property
    def separator(self) -> str:
        """What joins an answer's `actions` into its `text`."""
        if self.config.separator is not None:
            return self.config.separator
        return ", " if any(" " in symbol for symbol in self.symbols) else " "

    @property
    def words(self) -> Collection[str]:
        """Those that training had, in lower case. A bundle that takes any word lists only the common ones."""
        return self.solver.words or self.usage.followers.keys() - {""}

    @property
    def symbols(self) -> Collection[str]:
        """The same for actions."""
        return self.usage.actions if self.processor is None else self.processor.symbols

    def answering(self, validator: Callable[[str], bool] | None = None) -> Answering:
        solver, *others = self.part_names
        proposers, composers = ({name: self.parts[name] for name in names} for names in others)
        form = Form() if self.config.form is None else Form.from_dict(self.config.form)
        return Answering(
            self.parts[solver], proposers, composers, self.config, self.separator, form.accepts, validator
        )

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
            row if isinstance(row, Example) else read_example(f"example {number}", row, self.separator)
            for number, row in enumerate(records, 1)
        ]
        rules, lessons = learn_rules(self, read, phrase)
        if rules != self.rules:
            self.set_rules(rules)
            self.config.__dict__.pop("results", None)  # they were measured with other rules
        return lessons

    @property
    def needs_given_supports(self) -> bool:
        """Whether its in-context model was trained on supports that it cannot make."""
        return self.icl is not None and not self.part_names[1]

    def predict(
        self,
        queries: Record | Sequence[Record],
        seed: int | None = None,
        allow_unknown_words: bool = False,
        strict: bool = False,
        validator: Callable[[str], bool] | None = None,
        n_best: int = 1,
    ) -> Any:
        """Answer one query or a list. Only a query's `instruction` and its `state` or `image` are read.

        Args:
            allow_unknown_words: For a solver that knows only training's words, read another as a known one
                that is spelt nearly the same, or leave it out, with a warning. Otherwise it is an error.
            strict: Make any warning or refusal an error.
            validator: Whether an answer's text is acceptable. The best answer that passes is taken.
            n_best: Above 1, each record lists up to this many `alternatives`, the answer first.

        Returns:
            For each query, a record with the answer's `text` and `actions`, and the `supports` behind it.
            Both are None where the query has no single answer, and `refusal` then says why. In a list, so it
            is with a query that cannot be read, which alone is an error. docs/api.md has every field.
        """
        if isinstance(queries, Mapping):
            one = self.parse(queries, allow_unknown_words)
            return self.predict_parsed([one], seed, "when read", strict, validator, n_best)[0]
        if isinstance(queries, str) or not isinstance(queries, Sized):
            raise InputError(
                'a query is a dict such as {"instruction": ..., "state": ...}; give one or a list'
            )
        parsed, unread = [], {}
        for number, query in enumerate(queries, 1):
            try:
                with located(f"query {number}"):
                    parsed.append(self.parse(query, allow_unknown_words))
            except InputError as error:
                if strict:
                    raise
                unread[number] = refused(query, error)
        answers = iter(self.predict_parsed(parsed, seed, True, strict, validator, n_best))
        return [unread.get(number) or next(answers) for number in range(1, len(queries) + 1)]

    def predict_parsed(
        self,
        parsed: Sequence[ParsedQuery],
        seed: int | None = None,
        list_supports: bool | Literal["when read"] = True,
        strict: bool = False,
        validator: Callable[[str], bool] | None = None,
        n_best: int = 1,
    ) -> list[Record]:
        """As `predict`, for what `parse` returned. `list_supports` is for those that no composer reads."""
        if self.needs_given_supports:
            raise InputError(
                f"this bundle cannot make the supports of its strategy {self.config.strategy!r}; "
                "pass them to its `answer(queries, supports)`, or train it again"
            )
        if not 1 <= n_best <= MOST_ALTERNATIVES:
            raise InputError(f"n_best is {n_best}; it must be from 1 to {MOST_ALTERNATIVES}")
        for each in parsed:
            each.query.seed = self.config.seed if seed is None else seed
        answering, predictions = self.answering(validator), []
        record = answering.deferred_record if list_supports == "when read" else answering.record
        for start in range(0, len(parsed), QUERIES_AT_ONCE):
            work = answering.drafted(parsed[start : start + QUERIES_AT_ONCE], n_best)
            predictions += [
                record(each, n_best) for each in answering.worked_out(work, list_supports is True)
            ]
        for number, prediction in enumerate(predictions if strict else (), 1):
            with located(f"query {number}"):
                refuse_warned(prediction)
        return predictions

    def prompt(self, queries: Record | Sequence[Record], seed: int | None = None, **options: Any) -> Any:
        """For one query or each of a list, its `supports`, as chat `messages` and as a plain `prompt`.

        The `options` are `count`, `min_confidence` and `system`, which `Prompting` describes.
        """
        return prompts(self, queries, Prompting(**options), seed)

    def forward(self, queries: Record | Sequence[Record], seed: int | None = None, **options: Any) -> Any:
        return self.predict(queries, seed, **options)

    def parse(self, query: Record, allow_unknown_words: bool = False) -> ParsedQuery:
        """Check a query, and put known words in the place of taught phrases."""
        if not isinstance(query, Mapping):
            raise InputError(f"a query needs an instruction and a state, not {reprlib.repr(query)}")
        rules, words = self.rules, self.solver.words
        taught = [word for rule in rules for word in rule.phrase.split(" ")]
        given, notes = clean_instruction(query.get("instruction")), list[str]()
        if words and allow_unknown_words:
            given, notes = in_known_words(query["instruction"], {*words, *taught})
        elif words:
            given = as_known(query["instruction"], {*words, *taught})
        instruction, used = take_phrases(given, rules)
        if not instruction:
            raise InputError(f"the taught phrase {used[0].phrase!r} needs an instruction to go with")
        if words is None:
            instruction = spelt_as(instruction, query["instruction"]) if used else query["instruction"]
        elif allow_unknown_words:
            instruction, more = in_known_words(instruction, set(words))
            notes += more
        elif rules:
            refuse_near_misses(instruction, words, [rule.phrase for rule in rules])
        plain = {name: query[name] for name in QUERY_FIELDS if name in query} | {"instruction": instruction}
        if plain.get("state") is not None:
            plain["state"] = list_entities(plain["state"])
        read = Query(plain, self.config.seed, query["instruction"])
        self.solver.check(read)
        notes += [
            f"{rule.phrase!r} is read as {rule.stand_in!r}, so the two get the same actions here"
            for rule in used
            if is_crowded(rule, given)
        ]
        return ParsedQuery(read, notes, used)

    def answer(self, queries: Sequence[Record], supports: Sequence[Sequence[Record]]) -> list[Record]:
        """As `predict`, but from the given supports: for each query, a list of records, best first.

        Even a familiar query is put to the vote. A warning says so if no composer could use its supports.
        """
        if len(supports) != len(queries):
            raise InputError(f"there are {len(queries)} queries, but {len(supports)} lists of supports")
        parsed = [self.parse(query) for query in queries]
        for (query, *_), found in zip(parsed, supports, strict=True):
            if self.icl is not None:
                self.processor.encode_supports(found, self.processor.encode_query(query, any_grid=True))
            for support in found:
                actions_of(support)
        return self.answer_parsed(parsed, supports, insists=True)

    def answer_parsed(
        self, parsed: Sequence[ParsedQuery], supports: Sequence[Sequence[Record]], insists: bool = False
    ) -> list[Record]:
        """From checked supports. Unless it `insists`, a trusted draft stands, as in `predict`."""
        answering = self.answering()
        answering.composed_from(work := answering.drafted(parsed), supports, insists)
        return list(map(answering.record, work))
