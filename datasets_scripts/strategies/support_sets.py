"""Support sets: a data set's rows with `supports` and the bootstrap's `draft`, written in shards."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from demogen.datasets_scripts.runtime.processes import agreed, main_first, owning, processes, progress
from demogen.datasets_scripts.runtime.stamps import STAMP, check_same, check_stamp, claim, weights_fingerprint
from demogen.datasets_scripts.runtime.workers import mapping, usable_cores
from demogen.datasets_scripts.storage import (
    MANIFEST,
    StoredDataset,
    finish_dataset,
    open_dataset,
    shard_path,
    write_shard,
)
from demogen.datasets_scripts.storage.card import CARD
from demogen.datasets_scripts.storage.dataset import FOUND, is_whole_shard
from demogen.datasets_scripts.storage.sampling import encode_rows
from demogen.datasets_scripts.strategies.generated import Generated, Unfiltered
from demogen.datasets_scripts.strategies.registry import Resources, Strategy, find_strategy, find_supports
from demogen.datasets_scripts.strategies.retrieved import Retrieved
from modeling_demogen import InputError, SupportSettings
from modeling_demogen.decoding import solve

QUERIES_IN_SHARD = 1024
OF_ANSWERING = ("draft", "veto", "fallback_below")  # support settings that change no support
_ADDED_COLUMNS = ("supports", "draft")
_WORK = ".work"


def _made_with(resources: Resources, strategy: type[Strategy]) -> dict[str, str | None]:
    """Fingerprints of all that a support set depends on, other than its settings."""
    models = {"bootstrap": resources.bootstrap, "generator": resources.generator}
    if not strategy.needs_generator:
        del models["generator"]
    return {
        "data": resources.data.content_hash,
        "vocabulary": resources.processor.fingerprint(),
        **{name: None if model is None else weights_fingerprint(model) for name, model in models.items()},
    }


def support_settings(settings: SupportSettings) -> dict[str, Any]:
    """Those that change a support set. It always holds the drafts, whether or not a run will show them."""
    return {name: value for name, value in asdict(settings).items() if name not in OF_ANSWERING}


def _settings(resources: Resources, strategy_name: str) -> dict[str, Any]:
    settings = {"strategy": strategy_name, "supports": support_settings(resources.settings)}
    if issubclass(find_strategy(strategy_name), Retrieved):
        settings["retrieval"] = asdict(resources.retrieval)
    return settings


def _leaks(resources: Resources) -> list[str]:
    ordered = resources.data.about.get("target_first") or resources.processor.state_schema["keeps_order"]
    used = {"gold filter": resources.settings.gold_filter, "target first": ordered}
    return [leak for leak, is_used in used.items() if is_used]


def require_made_with(supports: StoredDataset, resources: Resources, strategy_name: str) -> None:
    """Refuse a support set that was made with other data, vocabulary, models or settings."""
    strategy = find_strategy(strategy_name)
    check_same(supports.about, _settings(resources, strategy_name), supports.folder)
    fingerprints = _made_with(resources, strategy)
    if not (strategy.needs_bootstrap or resources.settings.draft):
        del fingerprints["bootstrap"]  # it wrote only the drafts, which will not be read
    for name, fingerprint in fingerprints.items():
        if supports.about.get("made_with", {}).get(name) != fingerprint:
            raise InputError(
                f"{supports.folder}: these supports are not from this run's {name}; make them again"
            )


def describe_support_set(
    strategy_name: str, resources: Resources, limits: Mapping[str, int | None]
) -> dict[str, Any]:
    """All that decides a support set's rows. It is the set's stamp, and stands on its card."""
    strategy = find_strategy(strategy_name)
    return {
        **_settings(resources, strategy_name),
        "oracle": strategy.oracle,
        "leaks": _leaks(resources),
        "seed": resources.seed,
        "splits": sorted(limits),
        "queries": {split: len(resources.data.sample(split, limit)) for split, limit in limits.items()},
        "made_with": _made_with(resources, strategy),
    }


def write_support_set(
    strategy_name: str, resources: Resources, limits: Mapping[str, int | None], out: Path
) -> StoredDataset:
    """Find supports for up to `limits[split]` random rows of each split. A rerun resumes.

    Launched processes share the shards between them, and the rows do not depend on how many there are.
    """
    data, state = resources.data, processes()
    strategy_class = find_strategy(strategy_name)
    chosen = {split: data.sample(split, limit, resources.seed) for split, limit in limits.items()}
    about = describe_support_set(strategy_name, resources, limits)
    with owning(out):
        with main_first() as is_main:
            if is_main:
                if not (out / STAMP).exists() and (found := [*out.glob(CARD), *out.glob("data/*.parquet")]):
                    raise InputError(f"{found[0]} is in the way of the support set; choose another --out")
                check_stamp(out, about)
        if agreed((out / MANIFEST).exists):
            return open_dataset(out)

        # Before the stamp, so that a strategy which cannot start does not bar the folder to another.
        strategy = strategy_class(replace(resources, folder=resources.folder or out / _WORK))
        with main_first() as is_main:
            if is_main:
                claim(out, about)
        shards = [
            (split, start // QUERIES_IN_SHARD, numbers[start : start + QUERIES_IN_SHARD])
            for split, numbers in chosen.items()
            for start in range(0, len(numbers), QUERIES_IN_SHARD)
        ][state.process_index :: state.num_processes]
        shards = [shard for shard in shards if not is_whole_shard(shard_path(out, *shard[:2]))]
        # Another package's strategy may hold threads or connections, which a forked process would lack.
        cores = usable_cores() if strategy_class in (Generated, Unfiltered) else 1
        with (
            progress("supports", total=sum(len(numbers) for *_, numbers in shards), unit="query") as bar,
            mapping(lambda one: _with_supports(strategy, one[0], one[2].tolist()), shards, cores) as tables,
        ):
            for (split, index, numbers), table in zip(shards, tables, strict=True):
                write_shard(out, split, index, table)
                bar.update(len(numbers))
        with main_first() as is_main:
            if is_main:
                shutil.rmtree(out / _WORK, ignore_errors=True)
                name = f"{data.name}-{strategy_name}-supports"
                known = {FOUND: {"separator": data.separator}}
                finish_dataset(out, name=name, world=data.world, about=about | known, splits=list(chosen))
        return open_dataset(out)


def _with_supports(strategy: Strategy, split: str, numbers: Sequence[int]) -> pa.Table:
    data, processor = strategy.resources.data, strategy.resources.processor
    table = data.take(split, numbers, [name for name in data.schema.names if name not in _ADDED_COLUMNS])
    rows = table.select(
        [n for n in ("instruction", "state", "image", "actions") if n in table.column_names]
    ).to_pylist()
    encoded = encode_rows(data, split, numbers, rows, processor.encode_query)
    episodes = {place: episode for place, episode in enumerate(encoded) if episode is not None}
    drafts: list[list[str] | None] = [None] * len(rows)
    if (bootstrap := strategy.resources.bootstrap) is not None:
        for place, tokens in zip(episodes, solve(bootstrap, [*episodes.values()]), strict=True):
            drafts[place] = processor.decode_actions(tokens)

    # Declared and not inferred, so that a split with no support at all has the same schema.
    actions = pa.list_(pa.string())
    fields = {"instruction": pa.string(), "actions": actions, "score": pa.float64()}
    if "state" in table.column_names:
        fields["state"] = table.schema.field("state").type
    by_place = dict(zip(episodes, find_supports(strategy, [rows[place] for place in episodes]), strict=True))
    found = [by_place.get(place, []) for place in range(len(rows))]
    try:
        supports = pa.array(found, pa.list_(pa.struct(fields)))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(
            f"the strategy {strategy.name} gave a state whose types are not those of {data.folder}: {error}"
        ) from None
    return table.append_column("supports", supports).append_column("draft", pa.array(drafts, actions))
