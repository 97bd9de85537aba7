"""The benchmarks as a `datasets` builder, for use without a folder of ours."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa

from demogen import __version__
from demogen.datasets_scripts.builder import build_dataset, check_settings
from demogen.datasets_scripts.worlds import WORLDS, find_world, grid


@dataclass
class BenchmarkConfig(datasets.BuilderConfig):
    seed: int = 0
    fraction: float = 1.0


class BenchmarkBuilder(datasets.ArrowBasedBuilder):
    """`BenchmarkBuilder(config_name="gscan", seed=0, fraction=1.0)` has the rows of `demogen data build`."""

    BUILDER_CONFIG_CLASS = BenchmarkConfig
    # The version is part of the cache's key, so a new release never gets an old one's rows.
    BUILDER_CONFIGS = [
        BenchmarkConfig(name=name, version=".".join(__version__.split(".")[:3])) for name in WORLDS
    ]
    DEFAULT_CONFIG_NAME = "gscan"

    def _info(self) -> datasets.DatasetInfo:
        world = find_world(self.config.name)
        check_settings(self.config.seed, self.config.fraction)
        features = datasets.Features.from_arrow_schema(grid.SCHEMA)
        return datasets.DatasetInfo(features=features, license=world.licence, citation=world.credit)

    def _download_and_prepare(self, *arguments: Any, **options: Any) -> None:
        # `datasets` asks for one split at a time, but a world draws them all together.
        with tempfile.TemporaryDirectory() as folder:
            config = self.config
            self._built = build_dataset(config.name, Path(folder), seed=config.seed, fraction=config.fraction)
            super()._download_and_prepare(*arguments, **options)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"split": split}) for split in self._built.sizes]

    def _generate_tables(self, split: str) -> Iterator[tuple[Any, pa.Table]]:
        for number, table in enumerate(self._built.tables(split)):
            yield datasets.builder.Key(0, number), table
