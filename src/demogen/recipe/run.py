"""The stages of a run, in order. Each makes what it needs first, and none is done twice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.runtime.files import atomic, write_json
from demogen.datasets_scripts.runtime.processes import main_first, owning, processes
from demogen.datasets_scripts.runtime.stamps import check_same, check_stamp, claim, weights_fingerprint
from demogen.datasets_scripts.runtime.workers import meanwhile, usable_cores
from demogen.datasets_scripts.storage import MANIFEST, StoredDataset, open_dataset
from demogen.datasets_scripts.storage.sampling import sample_episodes
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import Resources, Strategy, find_strategy
from demogen.datasets_scripts.strategies.leaks import keeping_order, with_target_first
from demogen.datasets_scripts.strategies.support_sets import (
    describe_support_set,
    require_made_with,
    support_settings,
    write_support_set,
)
from demogen.evaluation.scoring import evaluate
from demogen.loading import attach_results
from demogen.recipe.plans import Plan, save_plan
from demogen.recipe.presets import Settings
from demogen.recipe.rare_words import teach_rare_words
from demogen.recipe.run_folder import RunFolder, has_stages
from demogen.recipe.starting_point import StartingPoint, WarmStart
from demogen.train.bootstrap import train_bootstrap
from demogen.train.calibration import calibrate
from demogen.train.composer import train_composer
from demogen.train.familiarity import learn_familiarity
from demogen.train.generator import train_generator
from demogen.train.grounding import COUNTED, READ, learn_grounding
from demogen.train.icl import train_icl
from demogen.train.loop import FINISHED, Curve, Stage
from demogen.train.settings import Runtime
from modeling_demogen import (
    BootstrapModel,
    DemoGenModel,
    DemoGenProcessor,
    GeneratorModel,
    InContextModel,
    InputError,
)
from modeling_demogen.familiarity import FAMILIARITY_FILE, Familiarity
from modeling_demogen.grounding import GROUNDING_FILE, Grounding
from modeling_demogen.hub import SavedFiles

DEV_QUERIES = 1024


class Run:
    """One run. Use it inside `with run.owned()`, which keeps other processes out of its folder.

    Args:
        plan: Its settings, which the run takes as they are, and its inputs.
        reuse: Other runs' folders. A finished stage there with the same settings and inputs is copied.
        data_folder: Where gSCAN is built if the plan names no data. The default is in `out`.
    """

    def __init__(
        self,
        plan: Plan,
        out: Path,
        runtime: Runtime | None = None,
        reuse: Sequence[Path] = (),
        data_folder: Path | None = None,
    ) -> None:
        self.plan, self.out, self.runtime = plan, out, runtime or Runtime()
        self.settings = settings = plan.settings
        self._strategy_class = find_strategy(settings.strategy)
        self._support_seed = settings.seed if settings.support_seed is None else settings.support_seed
        self._folder, self._data_folder = RunFolder(out, reuse), data_folder or out / "data"
        self._given_data = None if plan.data is None else open_dataset(plan.data)
        self._given_supports = None if plan.support_set is None else open_dataset(plan.support_set)
        self._start = None if plan.init_from is None else StartingPoint(plan.init_from)
        if self._start is not None:
            self._start.require_fit(settings)

    @contextmanager
    def owned(self) -> Iterator["Run"]:
        self._folder.require_ours()
        with owning(self.out):
            self._folder.require_started_from(self._start.fingerprint if self._start else None)
            self._save_plan()
            yield self

    @property
    def stages(self) -> list[str]:
        """The models that this run trains."""
        if self.settings.method == "bootstrap":
            return ["bootstrap"]
        last = "icl" if self.settings.method == "in-context" else "augmented"
        return ["bootstrap", *["generator"] * self._strategy_class.needs_generator, last]

    @cached_property
    def data(self) -> StoredDataset:
        data = self._given_data or build_gscan(self.settings, self._data_folder, self._folder)
        if missing := [split for split in ("train", "dev") if split not in data.sizes]:
            raise InputError(
                f"{data.folder}: training needs a {missing[0]} split; it has {', '.join(data.sizes)}"
            )
        return with_target_first(data) if self.settings.target_first else data

    @cached_property
    def processor(self) -> DemoGenProcessor:
        if self._warm_start is not None:
            return self._warm_start.processor
        processor = learn_processor(self.data, self.settings.max_run, self.settings.max_loop)
        return keeping_order(processor) if self.settings.target_first else processor

    @cached_property
    def bootstrap(self) -> BootstrapModel:
        return self._acquainted(
            "bootstrap", self._trained("bootstrap", BootstrapModel, train_bootstrap, self.data)
        )

    @cached_property
    def generator(self) -> GeneratorModel:
        return self._trained("generator", GeneratorModel, train_generator, self.data)

    @cached_property
    def supports(self) -> StoredDataset:
        strategy, resources = self.settings.strategy, self._resources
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
        has_drafts = self.settings.supports.draft
        return self._trained("icl", InContextModel, train_icl, self.supports, has_drafts, self.bootstrap)

    @cached_property
    def augmented(self) -> BootstrapModel:
        model = self._trained("augmented", BootstrapModel, train_bootstrap, self.data, self.supports)
        return self._acquainted("augmented", model)

    @cached_property
    def bundle(self) -> DemoGenModel:
        """The bundle, which is then also saved in `model`."""
        self._check_ahead()
        bundle, folder = self._assemble().to(processes().device), self.out / "model"
        with main_first() as is_main:
            if is_main and not folder.exists():
                with self._folder.timed("teaching"):
                    teach_rare_words(bundle, self.data, adopt=self.settings.teach)
                if self._warm_start is not None:
                    self._warm_start.keep_lessons(bundle)
                with self._folder.timed("calibration"):
                    answerer = "augmented" if self.settings.method == "augmented" else "bootstrap"
                    bundle.grounding = Grounding.load(SavedFiles(self.out / answerer, {}))
                    bundle.config.calibration = calibrate(bundle, self.data)
                with atomic(folder) as scratch:
                    bundle.save_pretrained(scratch)
                    claim(scratch, {"teach": self.settings.teach})
        saved = DemoGenModel.from_pretrained(folder)
        check_same(_identity(saved), _identity(bundle), folder)
        bundle.usage, bundle.grounding = saved.usage, saved.grounding
        bundle.bootstrap.familiarity = saved.bootstrap.familiarity
        bundle.config.calibration = saved.config.calibration
        bundle.set_rules(saved.rules)
        return bundle

    def results(self) -> dict[str, Any]:
        """Every stage, and then `results.json`."""
        settings, predictions = self.settings, self.out / "predictions"
        self._check_limit()
        bundle = self.bundle
        with self._folder.timed("evaluation", is_repeat=(self.out / "results.json").exists()):
            results = evaluate(bundle, self.data, settings.limit, settings.seed, out=predictions)
        with main_first() as is_main:
            results["recipe"], results["settings"] = self.plan.recipe, asdict(settings)
            if self._start is not None:
                results["init_from"] = {"source": self._start.source, "fingerprint": self._start.fingerprint}
            results["seconds"] = self._folder.seconds()
            results["learning_curves"] = self._folder.curves(self.stages)
            if is_main:
                attach_results(self.out / "model", results)
                write_json(self.out / "results.json", results)
        return results

    @cached_property
    def _warm_start(self) -> WarmStart | None:
        return WarmStart(self._start, self.data, self.settings.target_first) if self._start else None

    @cached_property
    def _resources(self) -> Resources:
        if self._strategy_class.needs_generator:
            self._train_side_by_side()
        bootstrap, settings = self.bootstrap, self.settings
        generator = self.generator if self._strategy_class.needs_generator else None
        return Resources(
            self.data,
            self.processor,
            generator,
            bootstrap,
            settings.supports,
            self._support_seed,
            settings.retrieval,
            self.out / "strategy",
        )

    def _train_side_by_side(self) -> None:
        """Train the generator on a second core, if there is one, while the bootstrap trains."""
        is_begun = any((self.out / name / FINISHED).exists() for name in ("bootstrap", "generator"))
        if is_begun or usable_cores() < 2 or self.runtime.report_to:
            return

        def train_apart() -> dict[str, float]:
            self._folder.kept_seconds = {}  # two processes must not write one file
            _ = self.generator
            return self._folder.kept_seconds

        _ = self.processor  # which both need
        with meanwhile(train_apart) as seconds:
            _ = self.bootstrap
            self._folder.add_seconds(seconds())
        self.generator = GeneratorModel.from_pretrained(self.out / "generator")

    def _acquainted(self, name: str, model: BootstrapModel) -> BootstrapModel:
        """Give a trained bootstrap its familiarity, and keep that in its folder with the grounding."""
        folder = self.out / name
        with main_first() as is_main:
            if is_main and not (folder / FAMILIARITY_FILE).exists():
                with self._folder.timed("familiarity"):
                    examples, dev = (
                        sample_episodes(self.data, split, limit, 0, self.processor.encode_query)
                        for split, limit in (("train", COUNTED), ("dev", READ))
                    )
                    grounding = learn_grounding(examples, dev, self.processor, model)
                    write_json(folder / GROUNDING_FILE, grounding.to_dict())
                    familiarity = learn_familiarity(self.data, self.processor, grounding)
                    write_json(folder / FAMILIARITY_FILE, familiarity.to_dict())
        model.familiarity = Familiarity.load(SavedFiles(folder, {}))
        return model

    def _assemble(self) -> DemoGenModel:
        settings = self.settings
        names = [name for name in (settings.system, settings.strategy) if name != "demogen"]
        labels: dict[str, Any] = {
            "system": "+".join(names) or "demogen",
            "strategy": "none" if settings.method == "bootstrap" else settings.strategy,
            "oracle": self._strategy_class.oracle and settings.method != "bootstrap",
            "seed": settings.seed,
        }
        if settings.method != "in-context":
            answerer = self.bootstrap if settings.method == "bootstrap" else self.augmented
            # The gold filter saw only training queries here, which is no leak.
            unused = replace(settings.supports, gold_filter=False)
            return DemoGenModel.from_parts(None, answerer, None, self.processor, unused, **labels)
        icl, resources = self.icl, self._resources
        strategy: Strategy = self._strategy_class(resources)
        return DemoGenModel.from_parts(
            resources.generator,
            self.bootstrap,
            icl,
            self.processor,
            settings.supports,
            strategy.retriever,
            **labels,
        )

    def _check_ahead(self) -> None:
        """Refuse changed settings now, and not when their stage comes."""
        check_stamp(self.out / "model", {"teach": self.settings.teach})
        if self.settings.method != "bootstrap" and self._given_supports is None:
            asked = {"strategy": self.settings.strategy, "supports": support_settings(self.settings.supports)}
            check_stamp(self.out / "supports", asked)
        for name in self.stages:
            check_stamp(self.out / name, self._stamp(name))

    def _check_limit(self) -> None:
        check_stamp(self.out / "predictions", {"limit": self.settings.limit})

    def _save_plan(self) -> None:
        """Before any stage starts. A plan that the folder's stages contradict must not replace theirs."""
        if has_stages(self.out):
            try:
                self._check_ahead()
                self._check_limit()
            except InputError:
                return  # the stage that it concerns raises this again, if this command gets there
        with main_first() as is_main:
            if is_main:
                save_plan(self.plan, self.out)

    def _training(self, name: str) -> Any:
        return getattr(self.settings, "bootstrap" if name == "augmented" else name)

    def _stamp(self, name: str) -> dict[str, Any]:
        training = asdict(self._training(name))
        del training["checkpoint_every"]  # it changes no weight
        stamp = {"data": self.data.content_hash, "seed": self._seed(name), name: training}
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
        initialize = self._warm_start.initializer(name, self._training(name)) if self._warm_start else None
        stage = Stage(name, self.out / name, self._seed(name), self.runtime, initialize)
        folder = self._folder.trained(
            name,
            stamp,
            self.processor,
            lambda: train(examples, self.processor, self._training(name), stage, *more),
        )
        return model_class.from_pretrained(folder).to(processes().device)


def build_gscan(settings: Settings, folder: Path, run: RunFolder) -> StoredDataset:
    """The data of a run that names none."""
    seed, fraction = settings.data_seed, settings.data_fraction
    run.require_ours()
    with main_first() as is_main:
        if is_main:
            claim(folder, {"data_seed": seed, "data_fraction": fraction})
            with run.timed("data", is_repeat=(folder / MANIFEST).exists()):
                build_dataset("gscan", folder, seed=seed, fraction=fraction, k_shot=settings.k_shot)
    return open_dataset(folder)


def _identity(bundle: DemoGenModel) -> dict[str, Any]:
    config = bundle.config
    return {
        "system": config.system,
        "supports": config.support_settings,
        "weights": weights_fingerprint(bundle),
    }
