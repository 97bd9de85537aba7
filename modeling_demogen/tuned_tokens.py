"""Queries and answers as the tokens of a pretrained model, in few tokens and with nothing lost.

Both are divided as `pieces.py` does, and each piece is spelled as a word, so a copy has its source's tokens.
Three things then change:

- A frequent symbol gets one new token, with the marks that always follow it: `loc_2 (` is one and not six.
- The brackets that close an answer are left off, since the rest of it decides them.
- A word of the query that the tokenizer cannot spell, such as `Łódź` for T5, is read and copied as `Xa`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby, product, takewhile
from string import ascii_lowercase
from typing import Any

from .form import CLOSERS, Form
from .held_text import RARE
from .pieces import Pieces, is_gap, words_of
from .records import Record
from .state_text import state_text

RAREST_SYMBOL = 2  # rows
MOST_SYMBOLS = 4096
COMMON_SHARE = 0.05  # of the rows. A word that so many of them copy is a symbol too, and no name.
_REMEMBERED_WORDS = 1 << 16
_CLOSING = frozenset(CLOSERS.values())
_ANCHOR = "a"  # a word to spell others after, since tokenizers treat the start of a text apart

Symbol = tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """A query as the model reads it.

    Attributes:
        text: Its instruction, and its state in words.
        copyable: The tokens that its answer may have beside `Tokens.written`.
        stand_ins: What is read in place of each word that cannot be spelled.
    """

    text: str
    tokens: list[int]
    copyable: list[int]
    stand_ins: dict[str, str]


def source_text(query: Record) -> str:
    state = state_text(query.get("state"))
    return f"{state}; {query['instruction']}" if state else query["instruction"]


class Tokens:
    """Ids from `first_symbol` on, which is past the model's own, are those of `symbols`.

    Attributes:
        shared: The words that a query too has as their symbol.
        written: The model's own tokens that some training answer has without copying them.
        longest: Tokens in a training answer.
        rare_entries: How many of the symbols and the written tokens only a few training rows have.
    """

    def __init__(self, tokenizer: Any, first_symbol: int, is_causal: bool, stored: Record) -> None:
        self.tokenizer, self.first_symbol, self._is_causal = tokenizer, first_symbol, is_causal
        self.pieces, self.form = Pieces.from_dict(stored["pieces"]), Form.from_dict(stored["form"])
        self.written: list[int] = stored.get("written", [])
        self.longest: int = stored.get("longest", 0)
        self.rare_entries: int = stored.get("rare_entries", 0)
        self.end: int = tokenizer.eos_token_id
        self._anchor = self._encode(_ANCHOR)
        self._spellings: dict[str, list[int] | None] = {}
        self._set_symbols([tuple(symbol) for symbol in stored.get("symbols", [])], stored.get("shared", []))
        # A causal model reads on after a line break. An encoder gets what its tokenizer puts round a text.
        if is_causal:
            self._opening = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
            self._closing = self._encode(f"{_ANCHOR}\n")[len(self._anchor) :] or [self.end]
        else:
            framed = tokenizer.encode(_ANCHOR)
            start = framed.index(self._anchor[0])
            self._opening, self._closing = framed[:start], framed[start + len(self._anchor) :]

    @classmethod
    def learn(
        cls, tokenizer: Any, first_symbol: int, is_causal: bool, rows: Sequence[Record], separator: str
    ) -> "Tokens":
        pairs = [{"instruction": source_text(row), "actions": row["actions"]} for row in rows]
        form = Form.learn(separator.join(row["actions"]) for row in rows)
        stored = {"pieces": Pieces.learn(pairs, separator).to_dict(), "form": form.to_dict()}
        tokens = cls(tokenizer, first_symbol, is_causal, stored)
        tokens._learn_symbols(pairs)
        written, uses = {tokens.end}, Counter[int | str]()
        for row in rows:
            source = tokens.read(row)
            target = tokens._spell_answer(row["actions"], source) or []
            written.update(set(target).difference(source.copyable))
            uses.update({*source.tokens, *target})
            uses.update(tokens.pieces.symbols.intersection(tokens.pieces.divide(row["actions"], source.text)))
            tokens.longest = max(tokens.longest, len(target))
        tokens.written = sorted(token for token in written if token < first_symbol)
        entries: list[int | str] = [*tokens.written, *tokens._ids.values(), *tokens.pieces.symbols]
        tokens.rare_entries = sum(uses[entry] < RARE for entry in entries)
        return tokens

    def to_dict(self) -> Record:
        learned = {name: getattr(self, name) for name in ("symbols", "written", "longest", "rare_entries")}
        parts = {"pieces": self.pieces.to_dict(), "form": self.form.to_dict()}
        return learned | parts | {"shared": sorted(self.shared)}

    def read(self, query: Record) -> Source:
        text = source_text(query)
        words = words_of(text)
        lacking = [w for w in dict.fromkeys(words) if w not in self.shared and self._spell(w) is None]
        free = (name for name in _made_up_names() if name not in words)
        stand_ins = dict(zip(lacking, free, strict=False))
        tokens = [token for word in words for token in self._spell_word(stand_ins.get(word, word))]
        recased = {case(word) for word in words for case in (str.lower, str.capitalize, str.upper)}
        copyable = {*tokens, *(token for word in recased for token in self._spell(word) or ())}
        own = sorted(token for token in copyable if token < self.first_symbol)
        return Source(text, [*self._opening, *tokens, *self._closing], own, stand_ins)

    def write(self, actions: Sequence[str], source: Source) -> list[int] | None:
        """An answer's tokens, with the end token. None unless the model can write it, and it reads back."""
        target = self._spell_answer(actions, source)
        if target is None or self.answer(target[:-1], source) != list(actions):
            return None
        own = {token for token in target if token < self.first_symbol}
        return None if own.difference(source.copyable).difference(self.written) else target

    def answer(self, tokens: Sequence[int], source: Source) -> list[str]:
        """The actions that any tokens spell, with their brackets closed."""
        return self._closed(self._pieces_in(tokens, source), source.text)

    def nearest_tokens(self) -> list[list[int]]:
        """For each symbol, the model's own tokens that come closest to it. Its new rows start from theirs."""
        return [self._encode(f" {symbol[0]}") or self._anchor for symbol in self.symbols]

    def _pieces_in(self, tokens: Sequence[int], source: Source) -> list[str]:
        meanings = {name: word for word, name in source.stand_ins.items()}
        pieces: list[str] = []
        for is_symbol, run in groupby(tokens, lambda token: token >= self.first_symbol):
            if is_symbol:
                pieces += [piece for token in run for piece in self.symbols[token - self.first_symbol]]
            else:
                # A word is divided again, or the model's own `<|>` would be taken for a gap.
                pieces += [meanings.get(word, word) for word in words_of(self._decode(list(run)))]
        return pieces

    def _closed(self, pieces: list[str], text: str) -> list[str]:
        actions = self.pieces.join(pieces, text)
        ending = self.form.ending(self.pieces.separator.join(actions))
        if not ending or set(ending).difference(_CLOSING):
            return actions
        return self.pieces.join([*pieces, *ending], text)

    def _divide(self, actions: Sequence[str], text: str) -> list[str]:
        pieces = self.pieces.divide(actions, text)
        kept = pieces[: len(pieces) - len([*takewhile(_CLOSING.__contains__, reversed(pieces))])]
        return kept if self._closed(kept, text) == list(actions) else pieces

    def _spell_answer(self, actions: Sequence[str], source: Source) -> list[int] | None:
        pieces, tokens, place = self._divide(actions, source.text), list[int](), 0
        while place < len(pieces):
            piece = pieces[place]
            symbol = self._runs.get(piece, ())
            if not symbol or tuple(pieces[place : place + len(symbol)]) != symbol:
                symbol = (piece,)
            if symbol in self._ids:
                tokens.append(self._ids[symbol])
            elif spelled := self._spell(source.stand_ins.get(piece, piece)):
                tokens += spelled
            else:
                return None
            place += len(symbol)
        return [*tokens, self.end]

    def _learn_symbols(self, pairs: Sequence[Record]) -> None:
        asked, copied, invented = Counter[str](), Counter[str](), Counter[str]()
        marks_after: dict[str, Sequence[str]] = {}
        for pair in pairs:
            words = set(words_of(pair["instruction"]))
            pieces = self._divide(pair["actions"], pair["instruction"])
            asked.update(words)
            copied.update(words.intersection(pieces))
            invented.update(set(pieces) - words)
            for place, piece in enumerate(pieces):
                marks = [*takewhile(_is_joining, pieces[place + 1 : place + 9])]
                agreeing = takewhile(
                    lambda both: len(set(both)) == 1, zip(marks_after.get(piece, marks), marks, strict=False)
                )
                marks_after[piece] = [mark for mark, _ in agreeing]
        least_copied = max(RAREST_SYMBOL, COMMON_SHARE * len(pairs))
        common = {word for word, rows in copied.items() if rows >= least_copied}
        frequent = common | {piece for piece, rows in invented.items() if rows >= RAREST_SYMBOL}
        symbols: set[tuple[str, ...]] = {(piece,) for piece in invented if self._spell(piece) is None}
        for piece in sorted(frequent, key=lambda piece: (-invented[piece], piece))[:MOST_SYMBOLS]:
            if marks_after[piece] or len(self._spell(piece) or ()) != 1:
                symbols.add((piece, *marks_after[piece]))
        shared = {word for word in common if (word,) in symbols} | {
            word
            for word, rows in asked.items()
            if rows - copied[word] >= RAREST_SYMBOL and self._spell(word) is None
        }
        self._set_symbols(sorted(symbols | {(word,) for word in shared}), sorted(shared))

    def _set_symbols(self, symbols: list[Symbol], shared: Sequence[str]) -> None:
        self.symbols, self.shared = symbols, set(shared)
        self._ids = {symbol: number for number, symbol in enumerate(symbols, self.first_symbol)}
        self._runs = {symbol[0]: symbol for symbol in symbols if len(symbol) > 1}

    def _spell_word(self, word: str) -> list[int]:
        return [self._ids[word,]] if word in self.shared else self._spell(word) or []

    def _spell(self, piece: str) -> list[int] | None:
        """The model's own tokens for one word. None if they would not give it back."""
        if piece not in self._spellings:
            if len(self._spellings) >= _REMEMBERED_WORDS:
                self._spellings.clear()
            tokens = self._encode(f"{_ANCHOR} {piece}")[len(self._anchor) :]
            is_word = not is_gap(piece) and words_of(piece) == [piece] and self.end not in tokens
            self._spellings[piece] = tokens if is_word and self._decode(tokens) == f" {piece}" else None
        return self._spellings[piece]

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)

    def _decode(self, tokens: list[int]) -> str:
        text = self.tokenizer.decode(self._anchor + tokens, clean_up_tokenization_spaces=False)
        return text.lstrip().removeprefix(_ANCHOR)


def _is_joining(piece: str) -> bool:
    """A mark that may share the symbol of the piece before it. Commas and closers are an earlier piece's."""
    return is_gap(piece) or (len(piece) == 1 and not piece.isalnum() and piece not in {*_CLOSING, ",", ";"})


def _made_up_names() -> Iterator[str]:
    return ("X" + "".join(end) for size in count(1) for end in product(ascii_lowercase, repeat=size))
