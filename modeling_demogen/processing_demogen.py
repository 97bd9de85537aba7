"""The processor and its collator: records in, tensors out, and tokens back to words and actions."""

import difflib
import hashlib
import json
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import BatchFeature, PreTrainedModel, PreTrainedTokenizerFast, ProcessorMixin

from .configuration_demogen import GeneratorConfig, InContextConfig, Seq2SeqConfig
from .episodes import (
    END,
    FIRST_ID,
    SPECIAL_TOKENS,
    Episode,
    collate,
    fold_loops,
    from_run_tokens,
    to_run_tokens,
    unfold_loops,
    with_words_deleted,
)
from .held_text import Provenance, held_by_processor
from .hub import SavedFiles
from .pictures import PATCH_VALUES, PictureSchema
from .pushing import upload
from .records import MAX_ACTIONS, InputError, Record, as_known, clean_instruction, list_entities, located
from .saving import files_in
from .schema import StateSchema


class DemoGenProcessor(ProcessorMixin):
    """The vocabularies of words and of action symbols, and the state schema.

    Args:
        tokenizer: Splits an instruction at spaces.
        action_tokenizer: The action symbols, each one token.
        state_schema: `StateSchema.to_dict()`.
        max_run: Longest run of one symbol that a single action token stands for.
        picture_schema: `PictureSchema.to_dict()`, where a record's `image` is read in place of its `state`.
        max_loop: Most runs that a single action token can repeat. 1 gives no such tokens.
    """

    _auto_class = "AutoProcessor"
    provenance = Provenance()

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerFast,
        action_tokenizer: PreTrainedTokenizerFast,
        state_schema: dict[str, Any] | None = None,
        max_run: int = 1,
        picture_schema: dict[str, Any] | None = None,
        max_loop: int = 1,
    ) -> None:
        super().__init__(tokenizer, action_tokenizer)
        self.state_schema = state_schema or StateSchema().to_dict()
        self.max_run, self.max_loop = max_run, max_loop
        self.picture_schema = picture_schema
        self._pictures = None if picture_schema is None else PictureSchema(**picture_schema)
        self._schema = StateSchema.from_dict(self.state_schema)
        self._listed_words: list[str] = []
        self._word_ids: dict[str, int] = {}
        self._symbols = action_tokenizer.convert_ids_to_tokens(list(range(len(action_tokenizer))))
        self._symbol_ids = {symbol: i for i, symbol in enumerate(self._symbols) if i >= FIRST_ID}
        self._follow_tokenizer()

    def _follow_tokenizer(self) -> None:
        """Take in what `tokenizer.add_tokens` has added."""
        if (size := len(self.tokenizer)) != len(self._listed_words):
            self._listed_words = self.tokenizer.convert_ids_to_tokens(list(range(size)))
            self._word_ids = {word: i for i, word in enumerate(self._listed_words) if i >= FIRST_ID}

    @property
    def _words(self) -> list[str]:
        self._follow_tokenizer()
        return self._listed_words

    @classmethod
    def from_vocabularies(
        cls,
        words: Iterable[str],
        symbols: Iterable[str],
        schema: StateSchema | PictureSchema,
        max_run: int = 1,
        max_loop: int = 1,
    ) -> "DemoGenProcessor":
        tokenizers = _word_level(words, split=True), _word_level(symbols, split=False)
        if isinstance(schema, PictureSchema):
            return cls(*tokenizers, None, max_run, schema.to_dict(), max_loop)
        return cls(*tokenizers, schema.to_dict(), max_run, None, max_loop)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> "DemoGenProcessor":
        files = SavedFiles(pretrained_model_name_or_path, kwargs)
        with files.loading():
            processor = cls._from_files(files)
            processor.provenance = Provenance.load(files) or Provenance()
            return processor

    @classmethod
    def _from_files(cls, files: SavedFiles) -> "DemoGenProcessor":
        # The base class goes through AutoTokenizer, which offers to run the folder's code, and which takes
        # the words for the actions when the second tokenizer is missing.
        settings = files.read("processor_config.json")
        if "state_schema" not in settings:
            raise InputError(f"not a DemoGen processor, but a {settings.get('processor_class')}")
        words, symbols = (
            _with_special_tokens(Tokenizer.from_str(json.dumps(files.read(name))))
            for name in ("tokenizer.json", "action_tokenizer/tokenizer.json")
        )
        later = {name: settings[name] for name in ("picture_schema", "max_loop") if name in settings}
        return cls(words, symbols, settings["state_schema"], settings["max_run"], **later)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Publish in one commit, and return its URL. A model in the repository, and its card, stay."""
        with TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            held = held_by_processor(self, self.provenance)
            return upload(repo_id, {"processor": files_in(Path(folder))}, held, **options)

    @property
    def words(self) -> list[str]:
        return self._words[FIRST_ID:]

    @property
    def symbols(self) -> list[str]:
        return self._symbols[FIRST_ID:]

    @property
    def reads_pictures(self) -> bool:
        return self._pictures is not None

    def model_sizes(self) -> dict[str, Any]:
        """The keyword arguments that fit a model's config to this processor."""
        sizes = {
            "word_vocab_size": len(self._words),
            "action_symbols": len(self.symbols),
            "max_run": self.max_run,
            "max_loop": self.max_loop,
            "attribute_kinds": [attribute.kind for attribute in self._schema.attributes],
            "attribute_sizes": [len(attribute.values) for attribute in self._schema.attributes],
        }
        if self._pictures is not None:
            sizes |= {
                "attribute_kinds": ["row", "column"],
                "attribute_sizes": [self._pictures.rows, self._pictures.columns],
                "patch_values": PATCH_VALUES,
            }
        return sizes

    def fingerprint(self) -> str:
        """Equal for two processors that give every record the same ids."""
        schema = self.picture_schema or self.state_schema
        loops = [self.max_loop] * (self.max_loop > 1)  # absent otherwise, as in stored fingerprints
        content = json.dumps([self._words, self._symbols, schema, self.max_run, *loops], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def __call__(self, records: Record | Sequence[Record], return_tensors: str = "pt") -> BatchFeature:
        """A model's inputs for one record or several, with `labels` if all have `actions`."""
        episodes = []
        for number, record in enumerate([records] if isinstance(records, Mapping) else records, 1):
            with located(f"record {number}"):
                episodes.append(self.encode(record))
        return BatchFeature(collate(episodes), tensor_type=return_tensors)

    def encode_query(self, record: Record, any_grid: bool = False) -> Episode:
        """Read a record's instruction and its state or image, and nothing else.

        `any_grid` admits rows and columns beyond training's, which only a model that `sees_far` can use.
        """
        if not isinstance(record, Mapping):
            raise InputError(f"a query needs an instruction and a state, not {reprlib.repr(record)}")
        return Episode(self.encode_words(record.get("instruction")), self._encode_scene(record, any_grid))

    def entity_of(self, state: object, encoded: np.ndarray) -> Record:
        """The entity of `state`, as it was written, that one row of an episode's entities stands for."""
        rows = self._schema.encode_in_order(state, any_grid=True)
        return list_entities(state)[rows.index(tuple(encoded.tolist()))]

    def beyond_training(self, episode: Episode) -> list[str]:
        return self._schema.beyond_training(episode.entities)

    def _encode_scene(self, record: Record, any_grid: bool = False) -> np.ndarray:
        if self._pictures is not None:
            return self._pictures.encode(record.get("image"))
        if record.get("state") is None and record.get("image") is not None:
            raise InputError("this model was not trained on pictures; give it a state in place of the image")
        return self._schema.encode(record.get("state"), any_grid)

    def encode(self, record: Record) -> Episode:
        """Read a record whole: also its `actions`, `draft` and `supports`, where it has them."""
        query = self.encode_query(record)
        supports = []
        if record.get("draft") is not None:
            supports.append(Episode(query.words, query.entities, self.encode_actions(record["draft"])))
        supports += self.encode_supports(record.get("supports") or (), query)
        target = None if record.get("actions") is None else self.encode_actions(record["actions"])
        return Episode(query.words, query.entities, target, tuple(supports))

    def encode_supports(self, supports: Iterable[Record], query: Episode) -> list[Episode]:
        """A support without a state has that of `query`."""
        episodes = []
        for number, support in enumerate(supports, 1):
            with located(f"support {number}"):
                episodes.append(
                    Episode(
                        self.encode_words(support.get("instruction")),
                        query.entities if support.get("state") is None else self._encode_scene(support),
                        self.encode_actions(support.get("actions")),
                    )
                )
        return episodes

    def encode_words(self, instruction: object) -> np.ndarray:
        words = clean_instruction(instruction).split(" ")
        if not self._word_ids.keys() >= set(words):
            self._follow_tokenizer()
            words = as_known(instruction, self._word_ids).split(" ")
        return _look_up(words, self._word_ids, "word")

    def encode_actions(self, actions: object) -> np.ndarray:
        """Action tokens, closed by the end token."""
        if not isinstance(actions, list | tuple):
            raise InputError(f"the actions must be a list, not {reprlib.repr(actions)}")
        if len(actions) > MAX_ACTIONS:
            raise InputError(f"there are {len(actions)} actions; the limit is {MAX_ACTIONS}")
        if odd := [action for action in actions if not isinstance(action, str)]:
            raise InputError(f"an action must be text, not {reprlib.repr(odd[0])}")
        symbols = _look_up(actions, self._symbol_ids, "action").tolist()
        return np.array(_spelled(tuple(symbols), len(self._symbols), self.max_run, self.max_loop), np.int32)

    def decode_words(self, tokens: Any) -> str:
        """The instruction in one row of the generator's output."""
        ids, words = [*map(int, tokens), END], self._words
        return " ".join(words[i] for i in ids[: ids.index(END)] if i >= FIRST_ID)

    def decode_actions(self, tokens: Any) -> list[str]:
        """The plain actions in one row of a bootstrap's or an in-context model's output."""
        symbols = from_run_tokens(map(int, tokens), self.max_run)
        if self.max_loop > 1:
            symbols = unfold_loops(symbols, len(self._symbols))
        return [self._symbols[symbol] for symbol in symbols]

    def to_dict(self) -> dict[str, Any]:
        # The base class deep-copies every attribute before it picks those to save, look-up tables included.
        public = object.__new__(type(self))
        public.__dict__ = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return ProcessorMixin.to_dict(public)


class DemoGenCollator:
    """Makes records into training batches for one of the three models, as `Seq2SeqTrainer` needs them.

    A bootstrap learns a record's `actions`, and an in-context model learns them from its `draft` and
    `supports`. The generator learns to restore the instruction, from which words are deleted at random.
    """

    def __init__(self, processor: DemoGenProcessor, model: PreTrainedModel) -> None:
        if not isinstance(model.config, Seq2SeqConfig):
            raise InputError(
                f"a {type(model).__name__} cannot be trained on batches; "
                "give the collator a bundle's generator, bootstrap or icl"
            )
        for name, size in processor.model_sizes().items():
            found = getattr(model.config, name)
            # `pad_to_multiple_of` leaves a model more words than its processor has.
            if found < size if name == "word_vocab_size" else found != size:
                raise InputError(f"the processor has {name} {size}, but the model has {found}")
        self.processor, self.config = processor, model.config

    def __call__(self, records: Sequence[Record]) -> dict[str, torch.Tensor]:
        if not all(records):
            raise InputError("a record is empty; a Trainer needs remove_unused_columns=False")
        episodes = []
        for number, record in enumerate(records, 1):
            with located(f"record {number} of the batch"):
                episodes.append(self._encode(record))
        if len({episode.target is None for episode in episodes}) > 1:
            number = 1 + [episode.target is None for episode in episodes].index(True)
            raise InputError(f"record {number} of the batch: the actions are missing, but others have them")
        return collate(episodes)

    def _encode(self, record: Record) -> Episode:
        if isinstance(self.config, InContextConfig):
            return self.processor.encode(record)
        query = self.processor.encode_query(record)
        if isinstance(self.config, GeneratorConfig):
            # From PyTorch's generator, which a Trainer seeds for each worker and restores on resuming.
            random = np.random.default_rng(int(torch.randint(1 << 62, ())))
            return with_words_deleted(query, random, self.config.hides_entities)
        actions = record.get("actions")
        return query if actions is None else replace(query, target=self.processor.encode_actions(actions))


@lru_cache(maxsize=1 << 13)
def _spelled(symbols: tuple[int, ...], first_loop: int, max_run: int, max_loop: int) -> tuple[int, ...]:
    """Remembered, because a data set repeats a few thousand answers."""
    return tuple(to_run_tokens(fold_loops(symbols, first_loop, max_loop), max_run))


def _look_up(tokens: Sequence[str], ids: dict[str, int], kind: str) -> np.ndarray:
    try:
        return np.array([ids[token] for token in tokens], dtype=np.int32)
    except KeyError as error:
        unknown = str(error.args[0])
        near = difflib.get_close_matches(unknown, ids)
        hint = f"; the nearest known are {', '.join(map(repr, near))}" if near else ""
        raise InputError(f"unknown {kind} {unknown[:80]!r}, which training never had{hint}") from None


def _word_level(entries: Iterable[str], split: bool) -> PreTrainedTokenizerFast:
    entries = sorted(set(entries))
    if reserved := set(entries) & set(SPECIAL_TOKENS):
        raise InputError(f"{min(reserved)!r} is reserved for the models; rename it in the data")
    tokenizer = Tokenizer(models.WordLevel({entry: i for i, entry in enumerate([*SPECIAL_TOKENS, *entries])}))
    if split:
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return _with_special_tokens(tokenizer)


def _with_special_tokens(tokenizer: Tokenizer) -> PreTrainedTokenizerFast:
    pad_token, bos_token, eos_token = SPECIAL_TOKENS
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=pad_token, bos_token=bos_token, eos_token=eos_token
    )
