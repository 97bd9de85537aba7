"""A strategy as a bundle's proposer. It may read any training row, so the bundle keeps them all."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.runtime.files import read_json, write_json
from demogen.datasets_scripts.storage import FORMAT_VERSION, MANIFEST, open_dataset
from demogen.datasets_scripts.strategies.leaks import with_target_first
from demogen.datasets_scripts.strategies.registry import Resources, Strategy, find_strategy, find_supports
from modeling_demogen.parts import STATE_FILE, Draft, Proposer, Query, Solver
from modeling_demogen.records import InputError, Record
from modeling_demogen.registry import import_class

NAME = f"{__name__}:StrategyProposer"


class StrategyProposer(Proposer):
    def fit(self, workshop: Any) -> None:
        strategy = find_strategy(workshop.settings.strategy)
        self._data, self._source = workshop.data, f"{strategy.__module__}:{strategy.__qualname__}"

    def save(self, folder: Path) -> None:
        data = self._data
        for name in data.files["train"]:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(data.folder / name, folder / name)
        kept = {name: getattr(data, name) for name in ("name", "world", "content_hash")}
        kept |= {name: {"train": getattr(data, name)["train"]} for name in ("sizes", "files")}
        kept["about"] = {"found": data.about.get("found", {}) | {"separator": data.separator}}
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **kept})
        write_json(folder / STATE_FILE, {"source": self._source})

    def load(self, folder: Path) -> None:
        self._data, self._source = open_dataset(folder), read_json(folder / STATE_FILE)["source"]

    def attach(self, bundle: Any) -> None:
        self._bundle = bundle
        vars(self).pop("_strategy", None)

    def held_rows(self) -> int:
        return self._data.sizes["train"]

    def propose(
        self, queries: Sequence[Query], drafts: Sequence[Draft], solver: Solver
    ) -> list[list[Record]]:
        strategy = self._strategy
        strategy.resources = replace(strategy.resources, seed=queries[0].seed)
        return find_supports(strategy, queries)

    @cached_property
    def _strategy(self) -> Strategy:
        bundle = self._bundle
        try:
            strategy = find_strategy(bundle.config.strategy)
        except InputError:  # a program registered it, and no entry point does
            strategy = import_class(self._source, "strategy", foreign=self._data.folder.parents[1])
        data = with_target_first(self._data) if bundle.processor.state_schema["keeps_order"] else self._data
        resources = Resources.of(bundle, data)
        return strategy(replace(resources, settings=replace(resources.settings, gold_filter=False)))
