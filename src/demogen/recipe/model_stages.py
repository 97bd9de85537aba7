"""The stages that train the paper's three models. Each makes what it needs first, and none is done twice."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.runtime.files import write_json
from demogen.datasets_scripts.runtime.processes import main_first, processes
from demogen.datasets_scripts.runtime.stamps import check_stamp
from demogen.datasets_scripts.runtime.workers import meanwhile, usable_cores
from demogen.datasets_scripts.storage import MANIFEST, StoredDataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import Resources
from demogen.datasets_scripts.strategies.leaks import keeping_order
from demogen.datasets_scripts.strategies.support_sets import (
    describe_support_set,
    require_made_with,
    support_settings,
    write_support_set,
)
from demogen.recipe.needs import models_needed
from demogen.recipe.presets import Settings
from demogen.recipe.run_folder import RunFolder
from demogen.recipe.starting_point import StartingPoint, WarmStart
from demogen.train.bootstrap import train_bootstrap
from demogen.train.composer import train_composer
from demogen.train.familiarity import learn_familiarity
from demogen.train.generator import train_generator
from demogen.train.grounding import COUNTED, READ, learn_grounding
from demogen.train.icl import train_icl
from demogen.train.loop import FINISHED, Curve, Stage
from demogen.train.provenance import note_provenance
from demogen.train.settings import Runtime
from demogen.train.single_goals import single_goals
from modeling_demogen import (
    BootstrapModel,
    DemoGenProcessor,
    GeneratorModel,
    InContextModel,
)
from modeling_demogen.familiarity import FAMILIARITY_FILE, Familiarity
from modeling_demogen.grounding import GROUNDING_FILE
from modeling_demogen.hub import SavedFiles
from modeling_demogen.records import Record

DEV_QUERIES = 1024


class ModelStages:
    """`propose` gives the supports of a proposer that is no strategy."""

    def __init__(
        self,
        settings: Settings,
        data: StoredDataset,
        folder: RunFolder,
        runtime: Runtime,
        start: StartingPoint | None,
        given_supports: StoredDataset | None,
        propose: Callable[[Sequence[Record]], list[list[Record]]],
    ) -> None:
        self.settings, self.data, self.out, self.runtime = settings, data, folder.path, runtime
        self._folder, self._start, self._given_supports, self._propose = (
            folder,
            start,
            given_supports,
            propose,
        )
        self._support_seed = settings.seed if settings.support_seed is None else settings.support_seed
        self.stages = models_needed(settings)

    @cached_property
    def examples(self) -> StoredDataset:
        """What the models train on. The processor still knows all of the data's words."""
        return single_goals(self.data) if "goals" in self.settings.composer else self.data

    @cached_property
    def processor(self) -> DemoGenProcessor:
        if self.warm_start is not None:
            return self.warm_start.processor
        processor = learn_processor(self.data, self.settings.max_run, self.settings.max_loop)
        return keeping_order(processor) if self.settings.target_first else processor

    @cached_property
    def bootstrap(self) -> BootstrapModel:
        return self._acquainted(
            "bootstrap", self._trained("bootstrap", BootstrapModel, train_bootstrap, self.examples)
        )

    @cached_property
    def generator(self) -> GeneratorModel:
        return self._fitted(self._trained("generator", GeneratorModel, train_generator, self.examples))

    @cached_property
    def supports(self) -> StoredDataset:
        strategy, resources = self.settings.strategy, self.resources
        if (given := self._given_supports) is not None:
            require_made_with(given, resources, strategy)
            return given
        examples = self.settings.icl.examples
        limits = {"train": examples, "dev": min(DEV_QUERIES, examples or DEV_QUERIES)}
        self._folder.borrow("supports", describe_support_set(strategy, resources, limits), MANIFEST)
        with self._folder.timed("supports", is_repeat=(self.out / "supports" / MANIFEST).exists()):
            return write_support_set(strategy, resources, limits, self.out / "supports")

    @cached_property
    def icl(self) -> InContextModel:
        if self.settings.icl.model.architecture == "composer":
            return self._trained("icl", InContextModel, train_composer, self.supports, self.bootstrap)
        more = self.settings.supports.draft, self.bootstrap, self.examples
        return self._trained("icl", InContextModel, train_icl, self.supports, *more)

    @cached_property
    def augmented(self) -> BootstrapModel:
        model = self._trained("augmented", BootstrapModel, train_bootstrap, self.data, self.supports)
        return self._acquainted("augmented", model)

    @cached_property
    def warm_start(self) -> WarmStart | None:
        return (
            WarmStart(self._start, self.data, self.settings.target_first)
            if self._start and self._start.bundle.processor
            else None
        )

    @cached_property
    def resources(self) -> Resources:
        self.train_first_models()
        bootstrap, settings = self.bootstrap, self.settings
        generator = self.generator if "generator" in self.stages else None
        return Resources(
            self.examples,
            self.processor,
            generator,
            bootstrap,
            settings.supports,
            self._support_seed,
            settings.retrieval,
            self.out / "strategy",
            propose=self._propose,
        )

    def train_first_models(self) -> None:
        """Train the generator on a second core, if there is one, while the bootstrap trains."""
        is_begun = any(self._folder.has(f"{name}/{FINISHED}") for name in ("bootstrap", "generator"))
        if is_begun or "generator" not in self.stages or usable_cores() < 2 or self.runtime.report_to:
            return

        def train_apart() -> dict[str, float]:
            self._folder.kept_seconds = {}  # two processes must not write one file
            _ = self.generator
            return self._folder.kept_seconds

        _ = self.processor, self.examples  # which both need
        with meanwhile(train_apart) as seconds:
            _ = self.bootstrap
            self._folder.add_seconds(seconds())
        self.generator = self._fitted(GeneratorModel.from_pretrained(self.out / "generator"))

    def _fitted(self, generator: GeneratorModel) -> GeneratorModel:
        """It reads no actions, so it may come from a run that made other tokens of them."""
        generator.config.update({"max_run": self.processor.max_run, "max_loop": self.processor.max_loop})
        generator.config.stamp_format()
        return generator

    def _acquainted(self, name: str, model: BootstrapModel) -> BootstrapModel:
        """Give a trained bootstrap its familiarity, and keep that in its folder with the grounding."""
        folder = self.out / name
        with main_first() as is_main:
            if is_main and not (folder / FAMILIARITY_FILE).exists():
                with self._folder.timed("familiarity"):
                    examples, dev = (
                        sample_episodes(self.examples, split, limit, 0, self.processor.encode_query)
                        for split, limit in (("train", COUNTED), ("dev", READ))
                    )
                    grounding = learn_grounding(examples, dev, self.processor, model)
                    write_json(folder / GROUNDING_FILE, grounding.to_dict())
                    familiarity = learn_familiarity(self.examples, self.processor, grounding)
                    write_json(folder / FAMILIARITY_FILE, familiarity.to_dict())
        model.familiarity = Familiarity.load(SavedFiles(folder, {}))
        return model

    def check_ahead(self) -> None:
        """Refuse changed settings now, and not when their stage comes."""
        if {"icl", "augmented"} & set(self.stages) and self._given_supports is None:
            asked = {"strategy": self.settings.strategy, "supports": support_settings(self.settings.supports)}
            check_stamp(self.out / "supports", asked)
        for name in self.stages:
            check_stamp(self.out / name, self._stamp(name))

    def _training(self, name: str) -> Any:
        return getattr(self.settings, "bootstrap" if name == "augmented" else name)

    def _stamp(self, name: str) -> dict[str, Any]:
        training = asdict(self._training(name))
        for idle in ("checkpoint_every", "voters"):  # they change no weight of these models
            training.pop(idle, None)
        stamp = {"data": self.examples.content_hash, "seed": self._seed(name), name: training}
        if self._start is not None:
            stamp["init_from"] = self._start.fingerprint
        if name != "generator":
            stamp |= {"max_run": self.settings.max_run, "max_loop": self.settings.max_loop}
        if name == "icl":
            stamp["supports"] = {"draft": self.settings.supports.draft}
        return stamp

    def _seed(self, name: str) -> int:
        return self.settings.seed if name == self.stages[-1] else self._support_seed

    def _trained(
        self,
        name: str,
        model_class: Any,
        train: Callable[..., tuple[Any, Curve]],
        examples: StoredDataset,
        *more: Any,
    ) -> Any:
        stamp = self._stamp(name)
        if name in ("icl", "augmented"):
            stamp["support_set"] = self.supports.content_hash
        initialize = self.warm_start.initializer(name, self._training(name)) if self.warm_start else None
        stage = Stage(name, self.out / name, self._seed(name), self.runtime, initialize)

        def save(model: Any, folder: Path) -> None:
            note_provenance(model, self.data, self.processor, self._start and self._start.bundle)
            model.save_pretrained(folder)
            self.processor.save_pretrained(folder)

        folder = self._folder.trained(
            name, stamp, lambda: train(examples, self.processor, self._training(name), stage, *more), save
        )
        return model_class.from_pretrained(folder).to(processes().device)
