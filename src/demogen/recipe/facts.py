"""What a recipe may know of the training data."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.recipe.presets import Settings
from demogen.train.motions import EPISODES, infer_geometry
from modeling_demogen import BootstrapConfig, DemoGenProcessor
from modeling_demogen.episodes import Episode, from_run_tokens
from modeling_demogen.records import POSITION

SAMPLE = 4 * EPISODES
SINGLE_SHARE, FEWEST_SINGLE = 0.15, 10  # of the distinct words


@dataclass
class Facts:
    """Statistics of `train`. Each is measured once, if a recipe asks for it. `load` opens the data."""

    load: Callable[[], StoredDataset]

    @property
    def has_grid(self) -> bool:
        """Whether a row has a picture, or a state whose entities have a row and a column."""
        types = dict(zip(self.data.schema.names, self.data.schema.types, strict=True))
        entity = getattr(types.get("state"), "value_type", None)
        return "image" in types or (isinstance(entity, pa.StructType) and set(POSITION) <= set(entity.names))

    @cached_property
    def reaches_entities(self) -> bool:
        """Whether actions lead an agent to an entity on a grid, which is what the reader learns from."""
        config = BootstrapConfig(**self._processor.model_sizes())
        return bool(config.columns("row")) and infer_geometry(self._episodes, config, seed=0).is_sound

    @property
    def is_written_by_people(self) -> bool:
        """Whether many of its words come only once, as they do in real language."""
        rows = self.data.rows("train", SAMPLE, columns=["instruction"])
        counts = Counter(word for row in rows for word in row["instruction"].casefold().split())
        return sum(count == 1 for count in counts.values()) >= max(FEWEST_SINGLE, SINGLE_SHARE * len(counts))

    @property
    def has_pictures(self) -> bool:
        return self._processor.reads_pictures

    @cached_property
    def actions_in_run(self) -> float:
        """How many times in a row an action comes, on average."""
        targets = [episode.target[:-1] for episode in self._episodes if episode.target is not None]
        tokens = np.concatenate(targets).tolist()
        return len(from_run_tokens(tokens, self._processor.max_run)) / max(1, len(tokens))

    @cached_property
    def data(self) -> StoredDataset:
        return self.load()

    @cached_property
    def _processor(self) -> DemoGenProcessor:
        return learn_processor(self.data, Settings().max_run)

    @cached_property
    def _episodes(self) -> list[Episode]:
        return sample_episodes(self.data, "train", SAMPLE, 0, self._processor.encode)
