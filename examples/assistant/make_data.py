"""Write requests to an assistant, each with a JSON tool call. Every test row has a new name and a new number.

    python examples/assistant/make_data.py assistant-files

The wordings are model-written, and the names are random syllables. They stand in for files of your own.
"""

import argparse
import json
import random
import re
from pathlib import Path
from typing import Any

SIZES = {"train": 3000, "validation": 300, "test": 500}

WORDINGS = {
    "send_money": [
        "send {amount} {currency} to {person}",
        "pay {person} {amount} {currency}",
        "transfer {amount} {currency} to {person} {day}",
        "I owe {person} {amount} {currency}, settle it {day}",
        'give {person} {amount} {currency} with the note "{text}"',
    ],
    "send_message": [
        'text {person} on {phone}: "{text}"',
        'send "{text}" to {person} at {phone}',
        'tell {person} "{text}" {day}, the number is {phone}',
    ],
    "book_trip": [
        "book flight {flight} from {origin} to {destination}",
        "get {person} on flight {flight} to {destination} {day}",
        "I need to reach {destination} from {origin} on flight {flight}",
        "find a train to {destination} {day} for under {amount} {currency}",
    ],
    "add_meeting": [
        "set up a meeting with {person} in room {room} at {time}",
        "put {person} in my calendar for {time} {day}, room {room}",
        'reserve room {room} for {person} and call it "{text}"',
    ],
    "track_order": [
        "where is order {order} for {person}",
        "check whether order {order} has reached {destination}",
        "has {person} received order {order} yet",
    ],
}
OPENINGS = ["", "", "", "please ", "hey, ", "ok, ", "quick one: "]
CLOSINGS = ["", "", ".", "!", ", thanks", " please"]
CURRENCIES = {"dollars": "USD", "bucks": "USD", "euros": "EUR", "pounds": "GBP", "yen": "JPY"}
DAYS = {"today": "today", "tomorrow": "tomorrow", "on Monday": "monday", "this Friday": "friday"}
COMMON_WORDS = [
    "see",
    "you",
    "at",
    "the",
    "for",
    "lunch",
    "I",
    "am",
    "late",
    "call",
    "me",
    "back",
    "thanks",
    "to",
    "pay",
    "order",
    "is",
    "ready",
    "with",
    "room",
]
SYLLABLES = [start + vowel for start in [*"bdfghjklmnprstvz", "ch", "br"] for vowel in [*"aeiou", "é", "an"]]


class Inventor:
    """Makes up values. No name, and no number but a time or cents, is used by two splits."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.split = ""
        self.owners: dict[str, str] = {}

    def word(self) -> str:
        word = "".join(self.rng.choices(SYLLABLES, k=self.rng.randint(2, 4)))
        return word if self.owners.setdefault(word, self.split) == self.split else self.word()

    def number(self, fewest_digits: int, most_digits: int) -> str:
        digits = self.rng.randint(fewest_digits, most_digits)
        number = str(self.rng.randrange(10 ** (digits - 1), 10**digits))
        is_free = self.owners.setdefault(number, self.split) == self.split
        return number if is_free else self.number(fewest_digits, most_digits)

    def name(self) -> str:
        first, last = self.word().title(), self.word().title()
        return self.rng.choice([first, first, f"{first} {last}", f"{first} {last}", f"{first}-{last}"])

    def value(self, slot: str) -> tuple[str, Any]:
        """As the request says it, and as the call has it."""
        rng = self.rng
        match slot:
            case "currency" | "day":
                return rng.choice(list((CURRENCIES if slot == "currency" else DAYS).items()))
            case "amount":
                said = self.number(3, 5) + rng.choice(["", "", ".25", ".5", ".99"])
                return said, json.loads(said)
            case "room" | "order":
                said = self.number(3, 7)
                return said, int(said)
            case "phone":
                said = f"{rng.choice(['', '+'])}{self.number(4, 5)}-{self.number(4, 6)}"
            case "flight":
                said = "".join(rng.choices("ABEKLQUZ", k=2)) + self.number(4, 5)
            case "time":
                said = f"{rng.randint(7, 19)}:{rng.randrange(0, 60, 5):02}"
            case "text":
                words = [
                    rng.choice([*COMMON_WORDS, self.word(), self.name()]) for _ in range(rng.randint(1, 6))
                ]
                said = " ".join(words) + rng.choice(["", "", "!", "?"])
            case _:
                said = self.name()
        return said, said

    def example(self) -> dict[str, str]:
        tool = self.rng.choice(list(WORDINGS))
        wording = self.rng.choice(WORDINGS[tool])
        values = {slot: self.value(slot) for slot in sorted(re.findall(r"{(\w+)}", wording))}
        said = wording.format_map({slot: value[0] for slot, value in values.items()})
        request = self.rng.choice(OPENINGS) + said + self.rng.choice(CLOSINGS)
        call = {"tool": tool, **{slot: value[1] for slot, value in values.items()}}
        return {
            "instruction": self.rng.choice([request, request[0].upper() + request[1:]]),
            "actions": json.dumps(call, ensure_ascii=False),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    inventor = Inventor(options.seed)
    for inventor.split, size in SIZES.items():
        lines = "".join(json.dumps(inventor.example(), ensure_ascii=False) + "\n" for _ in range(size))
        (options.out / f"{inventor.split}.jsonl").write_text(lines, encoding="utf-8")


if __name__ == "__main__":
    main()
