"""What a recipe may know of the training data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.recipe.presets import Settings
from demogen.train.motions import EPISODES, infer_geometry
from modeling_demogen import BootstrapConfig, DemoGenProcessor
from modeling_demogen.episodes import Episode, from_run_tokens

SAMPLE = 4 * EPISODES


@dataclass
class Facts:
    """Statistics of `train`. Each is measured once, and only if a recipe asks for it.

    Attributes:
        is_benchmark: Whether one of our worlds made the data.
        load: Opens the data, or builds it.
    """

    is_benchmark: bool
    load: Callable[[], StoredDataset]

    @cached_property
    def reaches_entities(self) -> bool:
        """Whether actions lead an agent to an entity on a grid, which is what the reader learns from."""
        config = BootstrapConfig(**self._processor.model_sizes())
        return bool(config.columns("row")) and infer_geometry(self._episodes, config, seed=0).is_sound

    @property
    def has_states(self) -> bool:
        return bool(self._processor.model_sizes()["attribute_kinds"])

    @property
    def has_pictures(self) -> bool:
        return self._processor.reads_pictures

    @property
    def action_symbols(self) -> int:
        return len(self._processor.symbols)

    @cached_property
    def actions_in_run(self) -> float:
        """How many times in a row an action comes, on average."""
        targets = [episode.target[:-1] for episode in self._episodes if episode.target is not None]
        tokens = np.concatenate(targets).tolist()
        return len(from_run_tokens(tokens, self._processor.max_run)) / max(1, len(tokens))

    @cached_property
    def _data(self) -> StoredDataset:
        return self.load()

    @cached_property
    def _processor(self) -> DemoGenProcessor:
        return learn_processor(self._data, Settings().max_run)

    @cached_property
    def _episodes(self) -> list[Episode]:
        return sample_episodes(self._data, "train", SAMPLE, 0, self._processor.encode)
