"""`demogen analyze`: the paper's analyses of supports and of data sets."""

import json as json_module
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from demogen.analyses import ablations, support_quality, targets
from demogen.analyses import language as wording
from demogen.analyses import neighbours as state_neighbours
from demogen.analyses import relevance as sentence_relevance
from demogen.analyses.findings import (
    Finding,
    Measures,
    NoMeaningError,
    finding_text,
    make_finding,
    save_finding,
)
from demogen.analyses.runs import SavedRun, find_runs
from demogen.analyses.sources import Source, data_labels, open_sources
from demogen.datasets_scripts.paraphrase.rewording import PREFIX
from demogen.datasets_scripts.runtime.processes import progress, say
from demogen.datasets_scripts.storage import StoredDataset, open_dataset
from modeling_demogen.configuration_demogen import RetrievalSettings
from modeling_demogen.records import DemoGenError, InputError, Record, located
from modeling_demogen.retrieval_vectors import embed


@dataclass(frozen=True)
class Options:
    splits: tuple[str, ...] = ()
    """The splits to analyse. The default is all."""
    limit: int | None = None
    """Use this many random examples of each split. None uses all."""
    seed: int = 0
    """Picks those examples."""
    json: bool = False
    """Print JSON in place of a table."""

    def chosen(self, available: Sequence[str]) -> list[str]:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"--limit is {self.limit}; it must be at least 1")
        if missing := [split for split in self.splits if split not in available]:
            raise InputError(f"no split {missing[0]!r}; it has {', '.join(available)}")
        return list(dict.fromkeys(self.splits or available))

    @property
    def sample(self) -> dict[str, Any]:
        return {"limit": self.limit, "seed": self.seed}


@dataclass(frozen=True)
class LanguageOptions(Options):
    splits: tuple[str, ...] = ("train",)
    """The splits to analyse."""
    parse_limit: int | None = 10_000
    """Parse this many random distinct instructions of each split. None parses all, and 0 none."""
    spacy_model: str | None = None
    """The name or folder of a spaCy model. None uses en_core_web_sm, if that is installed."""
    plot: Path | None = None
    """Draw the word frequencies and their Zipf fit in this .svg, .png or .pdf file."""

    @property
    def sample(self) -> dict[str, Any]:
        return super().sample | {"parse_limit": self.parse_limit}


Flags = Annotated[Options, tyro.conf.arg(name="")]
SourceName = Annotated[
    str, tyro.conf.arg(metavar="SOURCE", help="A run, a folder of runs, or a support set's folder or Hub id.")
]
RunName = Annotated[str, tyro.conf.arg(metavar="RUN", help="A run, or a folder of runs.")]
DataName = Annotated[str, tyro.conf.arg(metavar="DATA", help="A data set's folder or Hub id.")]
Save = Annotated[bool, tyro.conf.arg(help="Also keep the result in the run's folder, for `demogen report`.")]
SaveIn = Annotated[
    Path | None,
    tyro.conf.arg(metavar="RUN", help="Also keep the result in this run on the same data, for its report."),
]
WithoutDraft = Annotated[bool, tyro.conf.arg(help="Withhold the bootstrap's draft too.")]

_ALL = Options()
_SOME = Options(limit=500)
_TRAIN = LanguageOptions()


def coverage(source: SourceName, /, options: Flags = _ALL) -> None:
    """How supports cover their query's object, verb and adverb (Table 3, Appendix F).

    The first five columns are shares of supports that have the query's description, agent's cell, target's
    cell, offset to the target, and kind of object. The last four are shares of queries: a support with that
    kind of object has the verb, one has the adverb, both hold, and both hold with the same offset too. The
    authors' code weights queries by their supports; this does not. As in the paper, a description is
    resolved loosely, by noun, colour and then size. Ties go by cell.
    """
    note = "The same_ columns are shares of supports, and the last four are shares of queries."
    _on_sources(source, partial(_by_rules, "coverage", support_quality.coverage, note, options), options)


def validity(source: SourceName, /, options: Flags = _ALL) -> None:
    """How many supports are valid, and how many correct (Table 5).

    A support is valid if some object has its noun and colour, and correct if its actions are the rules' for
    that object. Answerable is stricter: it is in the grammar, and has a single referent.
    """
    note = "Valid: an object has the noun and colour. Answerable: in the grammar, with a single referent."
    _on_sources(source, partial(_by_rules, "validity", support_quality.validity, note, options), options)


def removal(
    run: RunName, /, options: Flags = _SOME, without_draft: WithoutDraft = False, save: Save = False
) -> None:
    """Success without the supports that name the query's object, verb or adverb (Table 6).

    Nothing is retrained, and the draft stays, so success can be high with no supports. Removed supports are
    not replaced, and a query left with none is still scored. The paper refills to 16 and skips such queries.
    """

    def analyse(source: Source) -> Finding:
        _require_grammar(source, "to know an instruction's object, verb and adverb")
        answer, draft = ablations.load_answerer(_as_run(source), without_draft)
        splits = _measured(source, options, partial(ablations.removal, answer=answer))
        note = f"Exact match. Removed supports are not replaced. {_draft_note(draft)}"
        return make_finding("removal", source.labels, options.sample | {"draft": draft}, splits, note)

    _on_sources(run, analyse, options, save)


def count(
    run: RunName, /, options: Flags = _SOME, without_draft: WithoutDraft = False, save: Save = False
) -> None:
    """Success by the number of supports (section 4.5).

    It keeps the best 0, 1, 2, 4 and so on. The draft stays, and is not counted.
    """

    def analyse(source: Source) -> Finding:
        answer, draft = ablations.load_answerer(_as_run(source), without_draft)
        read = cache(source.queries)  # finding skipped supports is slow
        most = max(each["supports"] for each in _measured(source, options, _most_supports, read).values())
        measure = partial(ablations.by_count, answer=answer, counts=ablations.counts_up_to(most))
        splits = _measured(source, options, measure, read)
        note = f"Exact match with at most this many of the best supports. {_draft_note(draft)}"
        return make_finding("count", source.labels, options.sample | {"draft": draft}, splits, note)

    _on_sources(run, analyse, options, save)


def relevance(
    source: SourceName,
    /,
    options: Flags = _ALL,
    sentence_model: str = RetrievalSettings.sentence_model,
    save: Save = False,
) -> None:
    """The supports' relevance and diversity, against success (Table 14).

    Relevance is the mean cosine between the embeddings of a query and its supports. Diversity is the mean
    distance between its supports' unit embeddings, as in the authors' code and not their Equation 1. Each is
    correlated with success (Pearson), and cut into ten bins of equal width. It needs the retrieval extra.

    Args:
        sentence_model: The folder or Hub id of the model that embeds instructions.
    """

    def analyse(found: Source) -> Finding:
        splits = _measured(
            found, options, partial(sentence_relevance.relevance, embed=partial(embed, sentence_model))
        )
        note = f"Embedded by {sentence_model}. r is Pearson's; - marks one with nothing that varies."
        used = options.sample | {"sentence_model": sentence_model}
        return make_finding("relevance", found.labels, used, splits, note)

    _on_sources(source, analyse, options, save)


def statistics(data: DataName, /, options: Flags = _ALL, save_in: SaveIn = None) -> None:
    """Each split's size and the lengths of its answers (Table 7)."""
    measure = partial(_of_rows, targets.statistics, options)
    _on_data("statistics", data, measure, "Lengths are in actions.", options, save_in)


def neighbours(data: DataName, /, options: Flags = _SOME, save_in: SaveIn = None) -> None:
    """How like each split's states their nearest training states are (Table 8, Figure 3).

    States are ranked by the cosine of their one-hot grids, with absence as one more value. The search is
    exact; the paper's is approximate.
    """
    measure = partial(state_neighbours.neighbours, limit=options.limit, seed=options.seed)
    note = "Mean share of identical cells, by the neighbour's rank. A training state finds itself first."
    _on_data("neighbours", data, measure, note, options, save_in)


def patterns(data: DataName, /, options: Flags = _ALL, save_in: SaveIn = None) -> None:
    """How many answers have the pattern of Split D, G or H under some renaming (section 4.4).

    D begins x x, a run of y, x, y. G has x y y x z twice in a row, and H has x x x x y twice in a row.
    Different letters are different symbols. The authors' code fixes `walk` and lets a run mix symbols, so
    its shares are not comparable with these.
    """

    def measure(dataset: StoredDataset, splits: Sequence[str]) -> dict[str, Measures]:
        _require_gscan(dataset.world, "the patterns of gSCAN's splits")
        return _of_rows(targets.patterns, options, dataset, splits)

    note = "D begins x x y.. x y; G has (x y y x z) twice in a row; H has (x x x x y) twice in a row."
    _on_data("patterns", data, measure, note, options, save_in)


def language(
    data: DataName,
    /,
    options: Annotated[LanguageOptions, tyro.conf.arg(name="")] = _TRAIN,
    save_in: SaveIn = None,
) -> None:
    """The instructions' words, parses and Zipf fit, and what paraphrases keep (Table 1, Appendix L)."""
    if options.parse_limit is not None and options.parse_limit < 0:
        raise InputError(f"--parse-limit is {options.parse_limit}; it must not be negative")
    if options.plot:
        wording.check_plot(options.plot)

    def measure(dataset: StoredDataset, splits: Sequence[str]) -> dict[str, Measures]:
        parser = _parser(options)
        found = {split: wording.language(dataset, split, parser=parser, **options.sample) for split in splits}
        if options.plot:
            wording.save_plot(found, options.plot)
        return found

    note = f"Words and the Zipf fit leave out those seen under {wording.MIN_COUNT} times; - is not measured."
    _on_data("language", data, measure, note, options, save_in)


def _parser(options: LanguageOptions) -> wording.Parser | None:
    if options.parse_limit == 0:
        return None
    try:
        return wording.load_parser(options.spacy_model or wording.SPACY_MODEL)
    except DemoGenError as error:
        if options.spacy_model:
            raise
        say(f"note: parses are not measured: {error}")
        return None


def _require_gscan(world: str | None, needs: str) -> None:
    if world != "gscan":
        raise NoMeaningError.since(f"it needs {needs}, and the data is not gSCAN")


def _require_grammar(source: Source, needs: str) -> None:
    """Paraphrased gSCAN keeps its world, but the rules would misread its verbs and adverbs."""
    _require_gscan(source.labels["data"].get("world"), needs)
    if str(source.labels["data"].get("name")).startswith(PREFIX):
        raise NoMeaningError.since(f"it needs {needs}, and the data is paraphrased")


def _by_rules(
    name: str, measure: Callable[[list[Record]], Measures], note: str, options: Options, source: Source
) -> Finding:
    _require_grammar(source, "the world's rules")
    return make_finding(name, source.labels, options.sample, _measured(source, options, measure), note)


def _measured(
    source: Source,
    options: Options,
    measure: Callable[[list[Record]], Measures],
    read: Callable[[str, int | None, int], list[Record]] | None = None,
) -> dict[str, Measures]:
    with located(source.labels["path"]):
        chosen = options.chosen(source.splits)
    each = progress("analysis", iterable=chosen, unit="split", delay=2)
    splits = {split: measure((read or source.queries)(split, options.limit, options.seed)) for split in each}
    if not any(measures["supports"] for measures in splits.values()):
        raise NoMeaningError.since("no query has a support")
    return splits


def _most_supports(queries: list[Record]) -> Measures:
    return {"supports": max(len(query["supports"]) for query in queries)}


def _as_run(source: Source) -> SavedRun:
    if not isinstance(source, SavedRun):
        raise InputError(f"{source.labels['path']}: this is a support set, and that needs a trained run")
    return source


def _draft_note(draft: bool) -> str:
    if draft:
        return "The bootstrap's draft is always given, and does not count as a support."
    return "No draft is given."


def _on_sources(
    name: str, analyse: Callable[[Source], Finding], options: Options, save: bool = False
) -> None:
    """A folder of runs gives a list, without the runs for which the analysis has no meaning."""
    sources = open_sources(name)
    is_folder_of_runs = isinstance(sources[0], SavedRun) and sources[0].path != Path(name)
    findings = []
    for source in sources:
        run = _as_run(source) if save else None
        try:
            findings.append(analyse(source))
        except NoMeaningError as error:
            if not is_folder_of_runs:
                raise NoMeaningError(f"{name}: {error}") from None
            say(f"note: {source.labels['path']}: {error}")
            continue
        if run is not None:
            save_finding(findings[-1], run)
    if not findings:
        raise NoMeaningError(f"{name}: this analysis has no meaning for any of its runs")
    _print(findings if is_folder_of_runs else findings[0], options)


def _of_rows(
    measure: Callable[[Any], Measures], options: Options, data: StoredDataset, splits: Sequence[str]
) -> dict[str, Measures]:
    columns = ["instruction", "actions"]
    return {
        split: measure(data.take(split, data.sample(split, options.limit, options.seed), columns))
        for split in splits
    }


def _on_data(
    analysis: str,
    name: str,
    measure: Callable[[StoredDataset, Sequence[str]], dict[str, Measures]],
    note: str,
    options: Options,
    save_in: Path | None,
) -> None:
    data = open_dataset(name)
    runs = [] if save_in is None else find_runs(save_in)
    runs = [
        run for run in runs if run.path.is_dir() and run.results["data"]["content_hash"] == data.content_hash
    ]
    if save_in is not None and not runs:
        raise InputError(f"{save_in}: no run folder here was made from {name}")
    with located(name):
        splits = measure(data, options.chosen(list(data.sizes)))
    finding = make_finding(analysis, data_labels(data), options.sample, splits, note)
    for run in runs:
        save_finding(finding, run)
    _print(finding, options)


def _print(found: Finding | list[Finding], options: Options) -> None:
    if options.json:
        print(json_module.dumps(found, indent=2, ensure_ascii=False))
    else:
        print("\n\n\n".join(map(finding_text, found if isinstance(found, list) else [found])))


def main(arguments: list[str]) -> None:
    analyses: Any = (
        coverage,
        validity,
        removal,
        count,
        relevance,
        statistics,
        neighbours,
        patterns,
        language,
    )
    tyro.extras.subcommand_cli_from_dict(
        {analysis.__name__: analysis for analysis in analyses},
        prog="demogen analyze",
        description="Run one of the paper's analyses. Tables and sections are the paper's.",
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
