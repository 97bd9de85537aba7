"""All the settings of a run, and the presets: the budgets on which `recipes` builds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from demogen.train.settings import BootstrapTraining, GeneratorTraining, InContextTraining, Tuning
from modeling_demogen.configuration_demogen import (
    BootstrapSettings,
    GeneratorSettings,
    InContextSettings,
    RetrievalSettings,
    SupportSettings,
    bounded,
)


@dataclass(kw_only=True)
class Settings:
    seed: int = bounded(0, 0, 2**32 - 1)
    """Seed of the training, the supports and the samples that are scored."""
    support_seed: int | None = bounded(None, 0, 2**32 - 1)
    """A seed for the bootstrap, the generator and the supports alone, which several runs can then share."""
    system: str = "demogen"
    """A baseline or an ablation, such as tf, dg-np or no-draft. docs/baselines.md lists them."""
    method: Literal["in-context", "bootstrap", "augmented"] = "in-context"
    """What answers: the in-context model, the bootstrap, or a second one that also trains on supports."""
    strategy: str = "demogen"
    """How supports are found for an in-context model, such as heuristic or covr. It is the first proposer."""
    solver: str = "bootstrap"
    """What writes drafts: one of ours, an entry point's name, or module:Class."""
    proposer: tuple[str, ...] = ()
    """What finds supports, named in the same way. Several may."""
    composer: tuple[str, ...] = ()
    """What answers from supports, named in the same way. Several may vote."""
    pretrained: str | None = None
    """An encoder-decoder or a causal model, from the Hub or a folder, to fine-tune as the solver."""
    data_seed: int = bounded(0, 0, 2**32 - 1)
    """Seed of the gSCAN that is built when no data is given."""
    data_fraction: float = bounded(1.0, 0)
    """Its size, as a multiple of the published one."""
    k_shot: int = bounded(1, 0)
    """How many examples of Split G it has in train."""
    teach: bool = True
    """Learn a rule for each word that is too rare to train on, where its examples soundly show one."""
    max_run: int = bounded(16, 1, 256)
    """Longest run of one action that is a single token. 1 gives plain actions, as in the paper."""
    max_loop: int = bounded(1, 1, 16)
    """Most runs that a single token can repeat. 1 gives no such tokens. Only the paper's models take more."""
    target_first: bool = False
    """A leak, for measuring what it is worth: list each state's target right after the agent."""
    limit: int | None = bounded(2000, 1)
    """Score this many random examples of each split. None scores all."""
    bootstrap: BootstrapTraining = field(default_factory=BootstrapTraining)
    generator: GeneratorTraining = field(default_factory=GeneratorTraining)
    supports: SupportSettings = field(default_factory=SupportSettings)
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)
    icl: InContextTraining = field(default_factory=InContextTraining)
    tuning: Tuning = field(default_factory=Tuning)


def tiny() -> Settings:
    """A smoke run of every stage. Its scores mean nothing."""
    small: dict[str, Any] = {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    short: dict[str, Any] = {"batch_size": 32, "warmup_steps": 10, "checkpoint_every": 50}
    return Settings(
        data_fraction=0.01,
        limit=32,
        bootstrap=BootstrapTraining(model=BootstrapSettings(**small), steps=150, examples=4000, **short),
        generator=GeneratorTraining(model=GeneratorSettings(**small), steps=100, examples=4000, **short),
        supports=SupportSettings(count=4, samples=16),
        retrieval=RetrievalSettings(sentence_model="sentence-transformers/all-MiniLM-L6-v2"),
        icl=InContextTraining(model=InContextSettings(**small), steps=60, examples=512, **short),
        tuning=Tuning(steps=4),
    )


def cpu() -> Settings:
    """Sized for gSCAN on two cores."""
    return Settings(
        # Not a seed whose test splits were looked at while the recipe was designed.
        seed=11,
        data_seed=11,
        bootstrap=BootstrapTraining(steps=2400, batch_size=48, examples=115_200),
        generator=GeneratorTraining(steps=400, examples=24_000),
        supports=SupportSettings(count=8),
        icl=InContextTraining(steps=1300, batch_size=32, examples=5120),
    )


def cpu_long() -> Settings:
    """The same with more updates, for paraphrases, relations and pictures."""
    settings = cpu()
    settings.bootstrap = replace(settings.bootstrap, steps=3000, examples=144_000)
    settings.generator = replace(settings.generator, steps=1200, examples=64_000)
    return settings


def gpu() -> Settings:
    """Larger batches and more examples, scored on every example."""
    return Settings(
        limit=None,
        bootstrap=BootstrapTraining(steps=3000, batch_size=256),
        generator=GeneratorTraining(steps=1200, batch_size=256),
        supports=SupportSettings(count=8),
        icl=InContextTraining(steps=3000, batch_size=128, examples=32_768),
    )


def paper() -> Settings:
    """The paper's architectures, supports and schedule (Table 10), without its use of gold actions."""
    layers: dict[str, Any] = {
        "hidden_size": 512,
        "num_attention_heads": 8,
        "feed_forward_factor": 4,
        "linear_bias": True,
        "dropout": 0.1,
    }
    action_layers: dict[str, Any] = layers | {
        "encoder_layers": 12,
        "decoder_layers": 12,
        "initializer_range": 0.01,
    }

    def schedule(steps: int, max_grad_norm: float | None = None) -> dict[str, Any]:
        return {
            "steps": steps,
            "batch_size": 128,
            "optimizer": "adamw",
            "learning_rate": 1e-4,
            "warmup_steps": steps // 10,
            "decay": "log-linear",
            "weight_decay": 0.01,
            "max_grad_norm": max_grad_norm,
            "group_by_length": False,
            "packed": True,
            "checkpoint_every": 2000,
        }

    return Settings(
        max_run=1,
        limit=None,
        bootstrap=BootstrapTraining(
            model=BootstrapSettings(architecture="paper", activation="relu", pre_norm=False, **action_layers),
            **schedule(300_000, max_grad_norm=0.2),
        ),
        generator=GeneratorTraining(
            model=GeneratorSettings(
                encoder_layers=8, decoder_layers=8, activation="relu", hides_entities=True, **layers
            ),
            max_deletion_rate=0.3,
            state_only_share=0,
            **schedule(100_000),
        ),
        supports=SupportSettings(
            count=16,
            samples=2048,
            temperature=1,
            corruption="random",
            single_edits=False,
            ranking="likelihood",
            draft=False,
        ),
        icl=InContextTraining(
            model=InContextSettings(architecture="paper", activation="silu", **action_layers),
            copy_share=0,
            thin_share=0,
            **schedule(300_000),
        ),
    )


def paper_small() -> Settings:
    """The paper's method at a size for two cores. docs/method.md lists what departs from it."""
    settings = paper()
    return replace(
        settings,
        seed=11,
        data_seed=11,
        teach=False,
        max_run=16,
        max_loop=4,
        limit=1000,
        bootstrap=BootstrapTraining(
            model=BootstrapSettings(architecture="paper", factored_runs=True, attention_noise=3.5),
            steps=10_000,
            small_share=0.4,
            review_steps=3000,
            review_penalty=1e-4,
            batch_size=96,
            learning_rate=0.003,
            weight_decay=0.05,
            packed=True,
        ),
        generator=GeneratorTraining(
            model=GeneratorSettings(encoder_layers=1),
            steps=800,
            examples=24_000,
            max_deletion_rate=0.3,
            state_only_share=0,
            packed=True,
        ),
        supports=replace(
            settings.supports,
            count=24,
            samples=96,
            deletion_rate=0.5,
            single_edits=True,
            min_probability=0.8,
            fallback_below=0.95,
        ),
        icl=InContextTraining(
            model=InContextSettings(
                architecture="paper",
                hidden_size=64,
                num_attention_heads=4,
                encoder_layers=3,
                decoder_layers=3,
                factored_runs=True,
                positions="parts",
                hide_state=True,
            ),
            steps=5000,
            short_share=0.7,
            batch_size=32,
            examples=24_576,
            learning_rate=0.01,
            weight_decay=0.1,
            copy_share=0,
            thin_share=0,
            packed=True,
        ),
    )


def paper_13m() -> Settings:
    """The small in-context model of an earlier version of the paper, which also permuted the words.

    Its appendix gives the schedule and 13.2M parameters. The layer sizes are ours, chosen to come near that.
    """
    settings = paper()
    icl = settings.icl
    icl.model = replace(icl.model, hidden_size=128, encoder_layers=28, decoder_layers=28)
    settings.icl = replace(icl, steps=35_000, warmup_steps=3500, batch_size=4096, permute_words=True)
    return settings


PRESETS: dict[str, Callable[[], Settings]] = {
    "tiny": tiny,
    "cpu": cpu,
    "cpu-long": cpu_long,
    "gpu": gpu,
    "paper": paper,
    "paper-13m": paper_13m,
    "paper-small": paper_small,
}
PAPER_PRESETS = ("paper", "paper-13m", "paper-small")
DEFAULT_PRESET = "cpu"
