"""A run: fit each part, put them in a bundle, and score it. A rerun goes on where the last one stopped."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from demogen.datasets_scripts.builder import build_dataset
from demogen.datasets_scripts.runtime.digests import file_digest
from demogen.datasets_scripts.runtime.files import atomic, read_json, write_json
from demogen.datasets_scripts.runtime.processes import main_first, owning, processes, say
from demogen.datasets_scripts.runtime.stamps import check_same, check_stamp, claim, weights_fingerprint
from demogen.datasets_scripts.storage import MANIFEST, StoredDataset, open_dataset
from demogen.datasets_scripts.storage.repeats import overlap_line, refuse_contradictions
from demogen.datasets_scripts.strategies import find_strategy
from demogen.datasets_scripts.strategies.leaks import with_target_first
from demogen.evaluation.scoring import evaluate
from demogen.loading import attach_results
from demogen.recipe.changes import by_name
from demogen.recipe.model_stages import ModelStages
from demogen.recipe.needs import part_classes, stored_name
from demogen.recipe.plans import Plan, save_plan
from demogen.recipe.presets import Settings
from demogen.recipe.rare_words import teach_rare_words
from demogen.recipe.run_folder import RunFolder, has_stages
from demogen.recipe.starting_point import StartingPoint
from demogen.train.calibration import calibrate, learn_form
from demogen.train.provenance import note_provenance
from demogen.train.settings import Runtime
from demogen.train.workshop import Workshop
from modeling_demogen import DemoGenModel, InputError
from modeling_demogen.answering import Working
from modeling_demogen.grounding import Grounding
from modeling_demogen.hub import SavedFiles
from modeling_demogen.part_files import part_folder
from modeling_demogen.parts import Part, Proposer, Solver
from modeling_demogen.records import Record
from modeling_demogen.registry import BUILT_IN

DEV_RESULTS = "dev-results.json"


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
        self._classes, self._parts = part_classes(settings), dict[str, Any]()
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

    @cached_property
    def data(self) -> StoredDataset:
        data = self._given_data or build_gscan(self.settings, self._data_folder, self._folder)
        if missing := [split for split in ("train", "dev") if split not in data.sizes]:
            raise InputError(
                f"{data.folder}: training needs a {missing[0]} split; it has {', '.join(data.sizes)}"
            )
        refuse_contradictions(data)
        if overlap := overlap_line(data):
            say(f"note: {overlap}")
        return with_target_first(data) if self.settings.target_first else data

    @cached_property
    def models(self) -> ModelStages:
        def propose(rows: Sequence[Record]) -> list[list[Record]]:
            return [each.supports for each in self.proposed(rows, [self.settings.strategy])]

        given = self._start, self._given_supports, propose
        return ModelStages(self.settings, self.data, self._folder, self.runtime, *given)

    def model(self, name: str) -> Any:
        """The trained "bootstrap", "generator" or "icl"."""
        if name == "bootstrap" and self.settings.method == "augmented":
            name = "augmented"
        return getattr(self.models, name)

    def part(self, name: str) -> Any:
        """A fitted part, as it comes back from its files."""
        if name not in self._parts:
            part, workshop = self._classes[name](), self._workshop(name)
            if part.models:
                part.fit(workshop)
            else:
                part.load(self._folder.fitted(name, self._stamp(name), self._classes[name](), workshop))
            self._parts[name] = part
        return self._parts[name]

    @property
    def solver(self) -> Solver:
        return self._assembled([], []).solver

    def proposed(self, rows: Sequence[Record], proposers: Sequence[str] | None = None) -> list[Working]:
        """The rows that the solver can read, each with its `parsed.query`, `draft` and `supports`."""
        bundle, parsed = self._assembled(self.settings.proposer if proposers is None else proposers, []), []
        for row in rows:
            with suppress(InputError):
                parsed.append(bundle.parse(row))
        answering = bundle.answering()
        return answering.worked_out(answering.drafted(parsed), list_supports=True)

    @cached_property
    def bundle(self) -> DemoGenModel:
        """The bundle, as it is then saved in `model`."""
        self._check_ahead()
        folder = self.out / "model"
        self.models.train_first_models()
        bundle = self._assembled(self.settings.proposer, self.settings.composer)
        if not self._folder.has("model"):
            self._complete(bundle)
            with main_first() as is_main:
                if is_main:
                    note_provenance(bundle, self.data, bundle.processor, self._start and self._start.bundle)
                    with atomic(folder) as scratch:
                        bundle.save_pretrained(scratch)
                        claim(scratch, self._bundle_stamp)
                    for name in self._classes:
                        _drop_checkpoints(self.out / part_folder(name))
        saved = DemoGenModel.from_pretrained(folder).to(processes().device)
        check_same(_identity(saved), _identity(bundle), folder)
        self._parts.clear()
        return saved

    def results(self) -> dict[str, Any]:
        """Every stage, and then `results.json`."""
        settings, predictions = self.settings, self.out / "predictions"
        self._check_limit()
        bundle = self.bundle
        with self._folder.timed("evaluation", is_repeat=(self.out / "results.json").exists()):
            results = self._scores(bundle, predictions)
        with main_first() as is_main:
            results["recipe"], results["settings"] = self.plan.recipe, asdict(settings)
            if self._start is not None:
                results["init_from"] = {"source": self._start.source, "fingerprint": self._start.fingerprint}
            results["seconds"] = self._folder.seconds()
            results["learning_curves"] = self._folder.curves(self.models.stages, self._fitted)
            if is_main:
                attach_results(self.out / "model", results)
                write_json(self.out / "results.json", results)
        return results

    def _scores(self, bundle: DemoGenModel, predictions: Path) -> dict[str, Any]:
        """Those on `dev` are from before any training on it."""
        given = bundle, self.data, self.settings.limit, self.settings.seed
        if bundle.config.trained_on_dev is None:
            return evaluate(*given, out=predictions)
        early = read_json(self.out / DEV_RESULTS) | {"bundle": bundle.fingerprint()}
        results = evaluate(*given, out=predictions) if self.data.sizes.keys() - {"train", "dev"} else early
        return results | {"splits": early["splits"] | results["splits"]}

    def _complete(self, bundle: DemoGenModel) -> None:
        """Teach rare words, weigh the vote on held-out rows, and let the parts take those rows in."""
        finishing = [name for name, part in self._classes.items() if part.finish is not Part.finish]
        with main_first() as is_main:
            if is_main:
                with self._folder.timed("teaching"):
                    teach_rare_words(bundle, self.data, adopt=self.settings.teach)
                if self._start is not None:
                    self._start.keep_lessons(bundle)
                with self._folder.timed("calibration"):
                    calibrate(bundle, self.data, self._workshop("vote").trial.hard if finishing else [])
        if finishing and self._workshop("vote").spare:
            scores = evaluate(bundle, self.data, self.settings.limit, self.settings.seed, ["dev"])
            with main_first() as is_main:
                if is_main:
                    write_json(self.out / DEV_RESULTS, scores)
            bundle.config.trained_on_dev = self.data.content_hash
        for name in finishing:
            with self._folder.timed(f"{name}, finishing"):
                self.part(name).finish(self._workshop(name))

    def _assembled(self, proposers: Sequence[str], composers: Sequence[str]) -> DemoGenModel:
        """A bundle of the solver and these parts."""
        settings = self.settings
        parts = {stored_name(name): self.part(name) for name in [settings.solver, *proposers, *composers]}
        needed = {model for part in parts.values() for model in part.models}
        has_strategy = settings.strategy in proposers and "bootstrap" in self.models.stages
        if has_strategy:
            needed |= {"bootstrap", "generator"}.intersection(self.models.stages)
        generator, bootstrap, icl = (
            self.model(name) if name in needed else None for name in ("generator", "bootstrap", "icl")
        )
        strategy = find_strategy(settings.strategy)
        names = [name for name in (settings.system, settings.strategy) if name != "demogen"]
        bundle = DemoGenModel.from_parts(
            generator,
            bootstrap,
            icl,
            self.models.processor if needed else None,
            # Without a composer, the gold filter saw only training queries, which is no leak.
            replace(settings.supports, gold_filter=settings.supports.gold_filter and bool(composers)),
            strategy(self.models.resources).retriever if has_strategy else None,
            parts,
            recipe=self.plan.recipe,
            solver=settings.solver,
            proposers=[*map(stored_name, proposers)],
            composers=list(composers),
            separator=self.data.separator,
            form=self._form,
            system="+".join(names) or "demogen",
            strategy="none" if settings.method == "bootstrap" else settings.strategy,
            oracle=strategy.oracle and settings.method != "bootstrap",
            seed=settings.seed,
        )
        if needed:
            answerer = "augmented" if settings.method == "augmented" else "bootstrap"
            bundle.grounding = Grounding.load(SavedFiles(self.out / answerer, {}))
        return bundle.to(processes().device)

    @cached_property
    def _form(self) -> dict[str, Any]:
        return learn_form(self.data).to_dict()

    @property
    def _fitted(self) -> list[str]:
        """The parts that have folders of their own."""
        return [name for name, part in self._classes.items() if not part.models]

    @property
    def _teachers(self) -> list[str]:
        return [name for name in self.settings.proposer if self._classes[name].sample is not Proposer.sample]

    def _workshop(self, name: str) -> Workshop:
        return Workshop(
            self.data,
            self.settings,
            self.out / part_folder(name),
            self.settings.seed,
            self.runtime,
            self,
            lambda: [self.part(teacher) for teacher in self._teachers if teacher != name],
            self._start and self._start.bundle.parts.get(name),
        )

    def _stamp(self, name: str) -> dict[str, Any]:
        """A part is fitted again if its data, its settings or those of a part that it may ask are others."""
        settings = self.settings
        if name == settings.solver:
            asked = self._teachers
        else:
            asked = [] if name in self._teachers else [settings.solver, *self._teachers]
            asked += settings.proposer if name not in settings.proposer else []
        reads = tuple(read for each in (name, *asked) for read in self._classes[each].reads)
        values = {key: value for key, value in by_name(settings).items() if key.startswith(reads)}
        stamp = {"data": self.data.content_hash, "seed": settings.seed, "with": sorted({*asked})}
        stamp["init_from"] = self._start and self._start.fingerprint
        if stored_name(name) == name and name not in BUILT_IN:  # an experiment's file changes often
            stamp["code"] = file_digest(Path(inspect.getfile(self._classes[name])))[:16]
        return stamp | {key: value for key, value in values.items() if not key.endswith("checkpoint_every")}

    @property
    def _bundle_stamp(self) -> dict[str, Any]:
        names = ("teach", "solver", "proposer", "composer")
        return {name: getattr(self.settings, name) for name in names} | {
            "parts": {name: self._stamp(name) for name in self._fitted}
        }

    def _check_ahead(self) -> None:
        """Refuse changed settings now, and not when their stage comes."""
        self.models.check_ahead()
        for name in self._fitted:
            check_stamp(self.out / part_folder(name), self._stamp(name))
        check_stamp(self.out / "model", self._bundle_stamp)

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


def _drop_checkpoints(folder: Path) -> None:
    for path in folder.glob("*checkpoint.safetensors"):
        path.unlink()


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
