"""Prompts and answers as tokens, in a model's own chat template."""

from typing import Any

from jinja2 import TemplateError

from demogen.datasets_scripts.runtime.clock import template_with_fixed_date
from modeling_demogen.hub import first_line
from modeling_demogen.records import InputError

# Private-use characters, which stand in for the messages while the template is rendered.
_SYSTEM, _USER, _ANSWER = "\ue000", "\ue001", "\ue002"


def messages(prompt: str, system: str | None) -> list[dict[str, str]]:
    opening = [] if system is None else [{"role": "system", "content": system}]
    return [*opening, {"role": "user", "content": prompt}]


class Chat:
    """`end` is the token that closes an answer in training, and any of `stops` closes one in decoding.

    Without a template, or without `uses_template`, a prompt is plain text.
    """

    def __init__(
        self,
        tokenizer: Any,
        system: str | None = None,
        more_stops: tuple[int, ...] = (),
        uses_template: bool = True,
    ) -> None:
        self.tokenizer, self.system = tokenizer, system
        self._is_plain = not (uses_template and tokenizer.chat_template)
        self._special = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        closing = []
        if not self._is_plain:
            answered = [*messages(_USER, system), {"role": "assistant", "content": _ANSWER}]
            closing = self._encode(self._render(answered, False).rpartition(_ANSWER)[2], markup=True)
        # LLaMA-3 closes a turn with <|eot_id|>, though its first release names <|end_of_text|> as eos_token.
        end = next((token for token in closing if token in self._special), tokenizer.eos_token_id)
        if end is None:
            raise InputError("its tokenizer has no end token, so an answer could never finish")
        self.end: int = end
        self.stops = {end, tokenizer.eos_token_id, *more_stops} - {None}

    def prompt(self, text: str) -> list[int]:
        if self._is_plain:
            start = [] if self.tokenizer.bos_token_id is None else [self.tokenizer.bos_token_id]
            return start + self._encode(f"{self.system}\n{text}" if self.system else text)
        if not any(mark in text or mark in (self.system or "") for mark in self._special.values()):
            # In one piece where that is safe, as some tokenizers would put a space in front of each piece.
            return self._encode(self._render(messages(text, self.system), True), markup=True)
        rest = self._render(messages(_USER, self.system and _SYSTEM), True)
        tokens = []
        for mark, content in ((_SYSTEM, self.system or ""), (_USER, text)):
            if mark in rest:
                markup, _, rest = rest.partition(mark)
                tokens += self._encode(markup, markup=True) + self._encode(content)
        return tokens + self._encode(rest, markup=True)

    def answer(self, text: str) -> list[int]:
        return [*self._encode(f" {text}" if self._is_plain else text), self.end]

    def text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)

    def _render(self, conversation: list[dict[str, str]], opens_answer: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                conversation,
                tokenize=False,
                add_generation_prompt=opens_answer,
                chat_template=template_with_fixed_date(self.tokenizer),
            )
        except TemplateError as error:
            raise InputError(f"its chat template refuses the prompt: {first_line(error)}") from None

    def _encode(self, text: str, markup: bool = False) -> list[int]:
        """Only the template's `markup` may hold special tokens. That includes the start token: add none."""
        return self.tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=not markup, verbose=False
        )
