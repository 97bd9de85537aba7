"""How each model is trained. The defaults are the fast recipe's, on a CPU."""

from dataclasses import dataclass, field
from typing import Literal

from modeling_demogen.configuration_demogen import (
    BootstrapSettings,
    GeneratorSettings,
    InContextSettings,
    bounded,
)
from modeling_demogen.episodes import MAX_DELETION_RATE, STATE_ONLY_SHARE


@dataclass(kw_only=True)
class Training:
    steps: int = bounded(2000, 1)
    """Updates."""
    batch_size: int = bounded(64, 1)
    """Examples in one update, over all processes and accumulation steps."""
    examples: int | None = bounded(None, 1)
    """Train on this many random examples. None takes all."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon for the blocks' matrices and AdamW for the rest, or AdamW for all."""
    learning_rate: float = bounded(0.008, 0)
    """The peak rate."""
    warmup_steps: int = bounded(50, 0)
    """Updates over which the rate rises from zero."""
    decay: Literal["linear", "log-linear", "none"] = "linear"
    """Hold the rate, then take it to zero over the last 60%; or let it fall to a tenth, as the paper does."""
    averaged_share: float = bounded(0.0, 0, 1)
    """End with the mean of the weights over this last share of the updates. It suits a steady rate."""
    weight_decay: float = bounded(0.0, 0)
    """Decoupled decay, on all but biases and norms."""
    weight_penalty: float = bounded(0.0, 0)
    """An L2 penalty in the loss, on all but embeddings. Unlike decay, it removes what no example needs."""
    max_grad_norm: float | None = bounded(1.0, 0)
    """Clip the gradient to this norm."""
    group_by_length: bool = True
    """Batch examples of like length together, which saves padding."""
    checkpoint_every: int = bounded(500, 1)
    """Updates between checkpoints, each with a score on dev data."""


@dataclass(kw_only=True)
class EpisodeTraining(Training):
    packed: bool = False
    """Keep the examples on the device, and make each batch there, in one of a few shapes."""


@dataclass(kw_only=True)
class ActionTraining(EpisodeTraining):
    max_output_tokens: int | None = bounded(None, 1)
    """Where decoding gives up on an answer. None is four times the longest in training, and 16 more."""


@dataclass(kw_only=True)
class BootstrapTraining(ActionTraining):
    model: BootstrapSettings = field(default_factory=BootstrapSettings)
    far_share: float = bounded(0.0, 0, 0.5)
    """Reader: share of episodes in which a distant referent is only "far". At 0, larger grids are refused."""
    trial_share: float = bounded(0.0, 0, 1)
    """First train for this share of `steps`. If that solves dev, stop; if not, go on for all of `steps`."""
    retry_size: int = bounded(0, 0)
    """Reader: if that first round fails, go on with a new decoder this wide. At 0 the old one goes on."""
    voters: int = bounded(1, 1, 16)
    """Copying solver: networks that are trained apart, and vote on each token."""
    small_share: float = bounded(0.0, 0, 0.5)
    """Share of `steps`, at the start, that is mostly spent on hard examples among the smallest states."""
    review_steps: int = bounded(0, 0)
    """Further updates at the peak rate, with a weight penalty in place of decay, and averaged weights."""
    review_penalty: float = bounded(0.0, 0)
    """That penalty. It works against learning each pair of words apart, which fails on a new pair."""
    reader_restarts: int = bounded(0, 0)
    """Reader: for pictures or relations, train up to this many more, until one solves dev."""
    nesting_steps: int = bounded(0, 0)
    """Reader: further updates on clauses within clauses, where instructions describe two entities."""


@dataclass(kw_only=True)
class GeneratorTraining(EpisodeTraining):
    model: GeneratorSettings = field(default_factory=GeneratorSettings)
    max_deletion_rate: float = bounded(MAX_DELETION_RATE, 0, 1)
    """Words are deleted at a rate drawn between zero and this."""
    state_only_share: float = bounded(STATE_ONLY_SHARE, 0, 1)
    """Share of examples with every word deleted, which teach p(instruction | state)."""


@dataclass(kw_only=True)
class InContextTraining(ActionTraining):
    model: InContextSettings = field(default_factory=InContextSettings)
    thin_share: float = bounded(0.25, 0, 1)
    """Share of episodes that lose about half of their supports."""
    copy_share: float = bounded(1 / 3, 0, 1)
    """Share of episodes with the same random runs in front of every support and of the target."""
    permute_actions: bool = True
    """Rename the action symbols at random in each episode. The fast model cannot tell, so it skips this."""
    permute_words: bool = False
    """Rename the words too, as an earlier version of the paper did."""
    warm_steps: int = bounded(0, 0)
    """Packed: start from the bootstrap's weights, and first take this many updates with no supports."""
    plain_share: float = bounded(0.0, 0, 1)
    """Packed: share of the episodes that keep their actions' names, so that a warm start is not lost."""
    short_share: float = bounded(0.0, 0, 1)
    """Packed: share of the updates, at the start, that show only the better half of the supports."""
    made_up_share: float = bounded(0.25, 0, 1)
    """Composer: share of updates on made-up squares, which show kinds of change that the data may lack."""
    head_start: bool = False
    """Composer: where its sizes allow, start from weights that were trained on made-up squares alone, and
    then take two fifteenths of the `steps`."""
    rewrites: bool = True
    """Composer: let a few exact rewrites, such as renaming one symbol, vote beside it."""


@dataclass(kw_only=True)
class Tuning:
    """How the model of `--pretrained` is fine-tuned."""

    method: Literal["whole", "lora"] = "lora"
    """Tune every layer, or a LoRA adapter, which needs the `llm` extra."""
    steps: int | None = bounded(None, 1)
    """Updates. None goes by the size of the data, and stops early once dev no longer gains."""
    learning_rate: float | None = bounded(None, 0)
    """The peak rate. None goes by the method and the size of the model's weights."""
    batch_size: int = bounded(16, 1)
    """Examples in one update, over all processes and accumulation steps."""
    rank: int = bounded(16, 1)
    """LoRA's rank."""
    sampled_share: float = bounded(0.25, 0, 0.9)
    """Share of the examples that are sampled from the recipe's proposers, such as the grammar."""


@dataclass(kw_only=True)
class Runtime:
    """How the work is carried out. A run may be resumed with other values."""

    gradient_accumulation: int = bounded(1, 1)
    """Split each process's share of a batch into this many passes, to save memory."""
    mixed_precision: Literal["no", "bf16", "fp16"] | None = None
    """Precision of training. None leaves it to Accelerate's configuration. Many CPUs are slower in bf16."""
    compile: bool = False
    """Compile each model that trains on packed examples. That takes minutes, and gains little on a CPU."""
    report_to: tuple[str, ...] = ()
    """Accelerate's trackers to send metrics to, such as tensorboard or wandb."""
