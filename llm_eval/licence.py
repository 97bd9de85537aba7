"""A base model's licence, which goes wherever a fine-tune of it does."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import ModelCard

from demogen.datasets_scripts.runtime.files import atomic
from modeling_demogen.language_models import licence_files
from modeling_demogen.markdown import plain_text
from modeling_demogen.model_card import CARD

UNKNOWN = "unknown"
_CARD_FIELDS = ("license", "license_name", "license_link")
# LLaMA's licences dictate a notice and a credit, which their repositories do not hold as files.
_QUOTED = '["“]([^"”]+)["”]'
_NOTICE = re.compile(f'attribution notice within a ["“]Notice["”] text file[^"“]*{_QUOTED}')
_CREDIT = re.compile(f"prominently display {_QUOTED}")
# For a base that came without the text of its licence.
_CREDITS = {"llama3": "Built with Meta Llama 3"}
_CREDITS |= dict.fromkeys(("llama3.1", "llama3.2", "llama3.3", "llama4"), "Built with Llama")


@dataclass(frozen=True)
class Licence:
    files: dict[str, bytes] = field(default_factory=dict)
    header: dict[str, str] = field(default_factory=dict)  # of a card
    credit: str | None = None

    @classmethod
    def of(cls, *folders: Path) -> "Licence":
        """What a later folder holds or states takes the place of an earlier one's."""
        files: dict[str, bytes] = {}
        header: dict[str, str] = {}
        for folder in folders:
            files |= licence_files(folder)
            with suppress(Exception):  # a card is optional, and its faults share no narrower base
                text = (folder / CARD).read_text(encoding="utf-8-sig")
                stated = ModelCard(text, ignore_metadata_errors=True).data.to_dict()
                if stated.get("license", UNKNOWN) != UNKNOWN:
                    header = {name: stated[name] for name in _CARD_FIELDS if stated.get(name)}
        text = " ".join(b" ".join(files.values()).decode(errors="replace").split())
        notice, credit = _NOTICE.search(text), _CREDIT.search(text)
        if notice and not any(name.lower().startswith("notice") for name in files):
            files["NOTICE"] = f"{notice[1]}\n".encode()
        header = {"license": "other" if files else UNKNOWN} | header
        return cls(files, header, credit[1] if credit else _CREDITS.get(str(header["license"])))

    @property
    def is_stated(self) -> bool:
        return self.header.get("license", UNKNOWN) != UNKNOWN

    def on_card(self, text: str) -> str:
        """`text` with the licence, unless it states one already, and with the credit in any case."""
        card = ModelCard(text or "---\n{}\n---\n", ignore_metadata_errors=True)
        if (card.data.get("license") or UNKNOWN) == UNKNOWN:
            for name, value in self.header.items():
                card.data[name] = value
            text = str(card)
        if self.credit and (credit := plain_text(self.credit)) not in text:
            text += f"\n\n{credit}\n"
        return text

    def save(self, folder: Path) -> None:
        """A file of the user's own is kept."""
        for name, content in self.files.items():
            if not (folder / name).exists():
                with atomic(folder / name) as scratch:
                    scratch.write_bytes(content)
