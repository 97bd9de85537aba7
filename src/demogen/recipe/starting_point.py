"""`--init-from`: a run whose models start from a bundle's weights, and go on training on new data."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

from demogen.datasets_scripts.runtime.processes import say
from demogen.datasets_scripts.storage import StoredDataset
from demogen.datasets_scripts.storage.vocabulary import learn_processor
from demogen.datasets_scripts.strategies import proposer
from demogen.datasets_scripts.strategies.leaks import keeping_order
from demogen.loading import load_model
from demogen.recipe.changes import by_name
from demogen.recipe.ignored import ignored_settings
from demogen.recipe.plans import implied_parts
from demogen.recipe.presets import Settings
from demogen.recipe.systems import SYSTEMS
from demogen.train.settings import Training
from demogen.train.warm_start import carry_over, extended_processor
from modeling_demogen import DemoGenModel, DemoGenProcessor, InputError
from modeling_demogen.frame import Frame
from modeling_demogen.records import located
from modeling_demogen.seq2seq import Seq2SeqModel
from modeling_demogen.usage import EDGE

# Settings of a model that may change without changing what its weights mean.
_FREE = ("dropout", "layer_dropout", "attention_noise", "initializer_range", "max_context", "hides_entities")


class StartingPoint:
    """The bundle that a run starts from, by its folder or Hub id."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.bundle: DemoGenModel = load_model(DemoGenModel, source)

    @cached_property
    def fingerprint(self) -> str:
        return self.bundle.fingerprint()

    def settings(self) -> tuple[str, dict[str, Any]]:
        """Its recipe, and the settings that it records. How it was trained is not among them."""
        bundle, config = self.bundle, self.bundle.config
        system, is_alone = config.system.partition("+")[0], config.strategy == "none"
        found = self._model_settings() | {
            "system": system if system in SYSTEMS else "demogen",
            "strategy": "demogen" if is_alone else config.strategy,
            "method": "in-context"
            if bundle.icl or config.composers
            else "bootstrap"
            if is_alone
            else "augmented",
        }
        if bundle.processor is not None:
            found["target_first"] = bundle.processor.state_schema["keeps_order"]
        if bundle.processor is not None and not is_alone:
            found |= by_name(bundle.support_settings, "supports.")
        if bundle.retriever is not None:
            found |= by_name(bundle.retriever.space.settings, "retrieval.")
        if config.solver is None or config.recipe is None:
            return implied_parts(found)[0], found
        if config.solver == "pretrained":
            found["pretrained"] = bundle.parts[config.solver].base_model
        proposers = tuple(config.strategy if name == proposer.NAME else name for name in config.proposers)
        parts = {"solver": config.solver, "proposer": proposers, "composer": tuple(config.composers)}
        return config.recipe, found | parts

    def require_fit(self, settings: Settings) -> None:
        """Refuse settings under which the weights would not fit, before any stage has trained."""
        asked, ignored = by_name(settings), ignored_settings(settings)
        for name, value in self._model_settings().items():
            if asked[name] != value and name not in ignored and name.rpartition(".")[2] not in _FREE:
                raise InputError(
                    f"{name} is {asked[name]}, but {self.source} has {value}; "
                    "--init-from keeps the shapes of the models"
                )

    def keep_lessons(self, bundle: DemoGenModel) -> None:
        """Add what the old bundle knew of words that the new data lacks: their rules and their usage."""
        old, trained = self.bundle, bundle.usage.followers.keys() - {EDGE}
        kept = [rule for rule in old.rules if not trained >= set(rule.phrase.split(" "))]
        bundle.set_rules([*kept, *bundle.rules])
        if dropped := [rule.phrase for rule in old.rules if rule not in kept]:
            say(f"teaching: the data has {', '.join(map(repr, dropped))}, so no old rule is kept for that")
        for word, after in old.usage.followers.items():
            bundle.usage.followers[word] = bundle.usage.followers.get(word, set()) | after
        bundle.usage.wrapping = old.usage.wrapping | bundle.usage.wrapping

    def _model_settings(self) -> dict[str, Any]:
        usual = Settings()
        if (processor := self.bundle.processor) is None:
            return {}
        return {"max_run": processor.max_run, "max_loop": processor.max_loop} | {
            f"{stage}.model.{name}": getattr(part.config, name)
            for stage, part in self.bundle.named_children()
            for name in asdict(getattr(usual, stage).model)
        }


class WarmStart:
    """A starting point and the data that it goes on with.

    Attributes:
        processor: Reads the bundle's words, actions and values, and the data's.
    """

    def __init__(self, start: StartingPoint, data: StoredDataset, target_first: bool) -> None:
        self._start, self._old = start, start.bundle.processor
        learned = learn_processor(data, self._old.max_run)
        self._learned = keeping_order(learned) if target_first else learned
        with located(start.source):
            self.processor: DemoGenProcessor = extended_processor(self._old, self._learned)

    def initializer(self, stage: str, training: Training) -> Callable[[Any], None] | None:
        """What gives a stage's new model its first weights, or None if the bundle has no such model."""
        part = getattr(self._start.bundle, "bootstrap" if stage == "augmented" else stage)
        has_limit = getattr(training, "max_output_tokens", None) is not None
        return None if part is None else partial(self._carry_over, stage, has_limit, part)

    def _carry_over(self, stage: str, has_limit: bool, old: Seq2SeqModel, new: Seq2SeqModel) -> None:
        # A frozen weight is a copy from this run's bootstrap, which has learned the new words.
        frozen = {name: weight.clone() for name, weight in new.named_parameters() if not weight.requires_grad}
        with located(f"{self._start.source}, {stage}"):
            carry_over(old, self._old, new, self.processor)
        new.load_state_dict(frozen, strict=False)
        if not has_limit:  # the old data's outputs may have been longer
            new.config.max_output_tokens = max(old.config.max_output_tokens, new.config.max_output_tokens)
        if stage in ("bootstrap", "augmented"):  # short sight changes what the weights are shown
            new.config.sees_far = old.config.sees_far
            for name in ("max_total", "longest_answer"):
                most = getattr(old.config, name)
                setattr(new.config, name, most and max(most, getattr(new.config, name) or 0))
            new.config.stamp_format()
        if getattr(old.config, "motions", None) and getattr(new.config, "motions", None):
            self._keep_motions(old.config.motions, new)
        words, symbols = (
            len(getattr(self.processor, kind)) - len(getattr(self._old, kind))
            for kind in ("words", "symbols")
        )
        say(f"{stage}: starting from {self._start.source}, with {words} new words and {symbols} new actions")

    def _keep_motions(self, motions: Sequence[str], model: Seq2SeqModel) -> None:
        """Data that lacks an action says nothing of its motion."""
        known = dict(zip(self._old.symbols, motions, strict=True))
        model.config.motions = [
            motion if symbol in self._learned.symbols else known[symbol]
            for symbol, motion in zip(self.processor.symbols, model.config.motions, strict=True)
        ]
        for frame in model.modules():
            if isinstance(frame, Frame):
                frame.motions = Frame(model.config).motions
