"""A base model's licence, which goes wherever a fine-tune of it does."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import ModelCard

from demogen.datasets_scripts.runtime.files import atomic
from modeling_demogen.model_card import CARD, plain_text

_STEMS = ("licen[cs]e", "notice", "copying", "use_policy")
# As patterns for the Hub, where case matters.
LICENCE_FILES = [f"{case}*" for stem in _STEMS for case in (stem, stem.upper(), stem.capitalize())]
_CARD_FIELDS = ("license", "license_name", "license_link")
_LARGEST = 1 << 20  # bytes
# LLaMA's licences dictate a notice and a credit, which their repositories do not hold as files.
_QUOTED = '["“]([^"”]+)["”]'
_NOTICE = re.compile(f'attribution notice within a ["“]Notice["”] text file[^"“]*{_QUOTED}')
_CREDIT = re.compile(f"prominently display {_QUOTED}")


def licence_files(folder: Path) -> dict[str, bytes]:
    """A link in a stranger's folder could publish any file of the user's, so only the Hub cache's count."""
    return {
        path.name: path.read_bytes()
        for path in sorted({path for pattern in LICENCE_FILES for path in folder.glob(pattern)})
        if path.is_file()
        and path.suffix.lower() in ("", ".md", ".txt", ".rst", ".pdf")
        and path.stat().st_size <= _LARGEST
        and (not path.is_symlink() or re.fullmatch(r"\.\./\.\./blobs/\w+", path.readlink().as_posix()))
    }


@dataclass(frozen=True)
class Licence:
    files: dict[str, bytes] = field(default_factory=dict)
    header: dict[str, str] = field(default_factory=dict)  # of a card
    credit: str | None = None

    @classmethod
    def of(cls, folder: Path) -> "Licence":
        files, stated = licence_files(folder), {}
        with suppress(Exception):  # a card is optional, and its faults share no narrower base
            stated = ModelCard(
                (folder / CARD).read_text(encoding="utf-8-sig"), ignore_metadata_errors=True
            ).data.to_dict()
        header = {name: stated[name] for name in _CARD_FIELDS if stated.get(name)}
        text = " ".join(b" ".join(files.values()).decode(errors="replace").split())
        notice, credit = _NOTICE.search(text), _CREDIT.search(text)
        if notice and not any(name.lower().startswith("notice") for name in files):
            files["NOTICE"] = f"{notice[1]}\n".encode()
        return cls(files, {"license": "other" if files else "unknown"} | header, credit and credit[1])

    def on_card(self, text: str) -> str:
        """`text` with the licence, unless it states one already."""
        card = ModelCard(text or "---\n{}\n---\n", ignore_metadata_errors=True)
        if card.data.get("license"):
            return text
        for name, value in self.header.items():
            card.data[name] = value
        if self.credit:
            card.text += f"\n{plain_text(self.credit)}\n"
        return str(card)

    def save(self, folder: Path) -> None:
        """A file of the user's own is kept."""
        for name, content in self.files.items():
            if not (folder / name).exists():
                with atomic(folder / name) as scratch:
                    scratch.write_bytes(content)
