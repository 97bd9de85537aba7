"""How natural a data set's instructions are (Table 1), and what paraphrases keep (Appendix L)."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demogen.analyses.findings import Measures, share
from demogen.datasets_scripts.paraphrase.draws import UNSEEN
from demogen.datasets_scripts.paraphrase.templates import objects
from demogen.datasets_scripts.runtime.files import atomic
from demogen.datasets_scripts.runtime.processes import progress
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.worlds import ORIGINAL_INSTRUCTION
from modeling_demogen.records import POSITION, DemoGenError, InputError, import_extra

SPACY_MODEL = "en_core_web_sm"
MIN_COUNT = 5  # the authors' code discards rarer words
PLOT_FORMATS = (".svg", ".png", ".pdf")

_SIZE_WORDS = {1: "small", 4: "big"}  # the sizes between can be called either

Parser = Callable[[Sequence[str]], Iterable[tuple[str, ...]]]


def load_parser(model: str) -> Parser:
    """A function from sentences to their sequences of dependency labels."""
    spacy = import_extra("spacy", "language")
    try:
        pipeline = spacy.load(model, exclude=["tagger", "attribute_ruler", "lemmatizer", "ner"])
    except OSError:
        raise DemoGenError(
            f"spaCy has no model {model}; give a model's folder, "
            f"or run `python -m spacy download {SPACY_MODEL}`"
        ) from None
    if "parser" not in pipeline.pipe_names:
        raise InputError(f"the spaCy model {model} has no dependency parser")
    return lambda sentences: (tuple(token.dep_ for token in each) for each in pipeline.pipe(sentences))


def language(
    data: StoredDataset,
    split: str,
    *,
    limit: int | None = None,
    seed: int = 0,
    parser: Parser | None = None,
    parse_limit: int | None = None,
) -> Measures:
    """One split's measures. At most `parse_limit` of its distinct instructions are parsed."""
    names = data.schema.names
    is_paraphrased = ORIGINAL_INSTRUCTION in names
    wanted = ["instruction", UNSEEN, *([ORIGINAL_INSTRUCTION, "state", "target"] if is_paraphrased else [])]
    rows = data.take(split, data.sample(split, limit, seed), [name for name in wanted if name in names])
    instructions = Counter(rows["instruction"].to_pylist())
    words = _word_counts(instructions)
    frequencies = _frequencies(words)
    measures: Measures = {
        "examples": len(rows),
        "distinct_instructions": len(instructions),
        "mean_words": words.total() / len(rows),
        "vocabulary": len(words),
        "words": len(frequencies),
        **zipf_fit(frequencies),
        "parsed": None,
        "parses": None,
    }
    frequencies_by_wording = {"instruction": frequencies}
    if parser:
        sentences = sorted(instructions)
        if parse_limit is not None and parse_limit < len(sentences):
            sentences = random.Random(seed).sample(sentences, parse_limit)
        labels = progress("parsing", iterable=parser(sentences), total=len(sentences), delay=2)
        measures |= {"parsed": len(sentences), "parses": len(set(labels))}
    if UNSEEN in names:
        measures[UNSEEN] = pc.mean(rows[UNSEEN]).as_py()
    if is_paraphrased:
        # An imported file may not say what a row paraphrases.
        rows = rows.filter(pc.is_valid(rows[ORIGINAL_INSTRUCTION]))
        measures |= _retention(rows)
        frequencies_by_wording[ORIGINAL_INSTRUCTION] = _frequencies(
            _word_counts(Counter(rows[ORIGINAL_INSTRUCTION].to_pylist()))
        )
    return measures | {"frequencies": frequencies_by_wording}


def zipf_fit(frequencies: Sequence[int]) -> Measures:
    """The maximum-likelihood exponent of Clauset et al. (2009), and the error of its curve."""
    counts = np.sort(frequencies)[::-1]
    if len(counts) == 0 or counts[0] == counts[-1]:
        return {"zipf_exponent": None, "zipf_rmse": None}
    exponent = float(1 + len(counts) / np.log(counts / counts[-1]).sum())
    errors = counts / counts.sum() - _zipf_curve(exponent, len(counts))
    return {"zipf_exponent": exponent, "zipf_rmse": float(np.sqrt(np.mean(errors**2)))}


def check_plot(path: Path) -> None:
    """Fail before the slow part, where the plot could not be made after it."""
    if path.suffix.lower() not in PLOT_FORMATS:
        raise InputError(f"{path}: the name must end in one of {', '.join(PLOT_FORMATS)}, to give the format")
    import_extra("matplotlib.figure", "language")


def save_plot(splits: Mapping[str, Measures], path: Path) -> None:
    """Figure 6: each word's share by its rank, and the fitted curve."""
    figure = import_extra("matplotlib.figure", "language").Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for split, measures in splits.items():
        for column, counts in measures["frequencies"].items():
            if (exponent := zipf_fit(counts)["zipf_exponent"]) is None:
                continue
            ranks = np.arange(1, len(counts) + 1)
            name = f"{split}, original wording" if column == ORIGINAL_INSTRUCTION else split
            label = f"{name}: {len(counts):,} words, exponent {exponent:.2f}"
            (line,) = axes.loglog(ranks, np.divide(counts, sum(counts)), label=label)
            axes.loglog(
                ranks, _zipf_curve(exponent, len(counts)), "--", color=line.get_color(), linewidth=0.8
            )
    if not axes.lines:
        raise InputError(f"{path}: nothing to plot, as too few words occur {MIN_COUNT} times or more")
    axes.set(xlabel="Rank of the word", ylabel="Share of all words")
    axes.legend(title="Dashed: the fitted Zipf law", frameon=False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())


def _zipf_curve(exponent: float, words: int) -> np.ndarray:
    curve = np.arange(1.0, words + 1) ** -exponent
    return curve / curve.sum()


def _word_counts(instructions: Mapping[str, int]) -> Counter[str]:
    words: Counter[str] = Counter()
    for instruction, count in instructions.items():
        for word in instruction.split():
            words[word] += count
    return words


def _frequencies(words: Counter[str]) -> list[int]:
    return [count for _, count in words.most_common() if count >= MIN_COUNT]


def _retention(rows: pa.Table) -> Measures:
    """How often the two wordings have the same descriptions, and agree on naming each trait of the target."""
    agreed: Counter[str] = Counter()
    tested: Counter[str] = Counter()
    pairs = zip(
        rows[ORIGINAL_INSTRUCTION].to_pylist(),
        rows["instruction"].to_pylist(),
        _target_words(rows),
        strict=True,
    )
    for (original, paraphrase, traits), count in Counter(pairs).items():
        agreed["objects"] += count * (objects(original) <= objects(paraphrase))
        for name, word in zip(("size", "color", "shape"), traits, strict=True):
            if word:
                tested[name] += count
                agreed[name] += count * ((word in original.split()) == (word in paraphrase.split()))
    tested["objects"] = len(rows)
    return {
        f"{name}_kept": share(agreed[name], tested[name]) for name in ("objects", "size", "color", "shape")
    }


def _target_words(rows: pa.Table) -> list[tuple[str | None, ...]]:
    """The words for the size, colour and shape of each row's target."""
    found: list[tuple[str | None, ...]] = [(None, None, None)] * len(rows)
    if not {"state", "target"} <= set(rows.column_names):
        return found
    states = rows["state"].combine_chunks()
    entities, owners = states.flatten(), pc.list_parent_indices(states)
    # The agent and a box can share the target's cell, but are never the target.
    is_target = pc.invert(pc.is_in(pc.struct_field(entities, "shape"), pa.array(["agent", "box"])))
    for axis in POSITION:
        place = pc.struct_field(rows["target"].combine_chunks(), axis).take(owners)
        is_target = pc.and_(is_target, pc.equal(pc.struct_field(entities, axis), place))
    targets = zip(owners.filter(is_target).to_pylist(), entities.filter(is_target).to_pylist(), strict=True)
    for row, target in targets:
        found[row] = _SIZE_WORDS.get(target["size"]), target["color"], target["shape"]
    return found
