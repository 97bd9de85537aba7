"""What a user may choose. The prompt follows Figure 9. The paper gives no LoRA settings: these are ours."""

from dataclasses import dataclass
from typing import Literal

from demogen.train.settings import Training
from modeling_demogen.configuration_demogen import bounded
from modeling_demogen.records import InputError

DEFAULT_MODEL = "meta-llama/Meta-Llama-3-8B-Instruct"


@dataclass(kw_only=True)
class PromptSettings:
    supports: int = bounded(8, 0)
    """Show this many of a query's best supports, where the data has any. 0 is the no-support baseline."""
    state: Literal["full", "short", "none"] = "full"
    """Write an entity as `red circle s: 2 x: 1 y: 0` or as `red circle s2 x1 y0`, or leave states out."""
    labels: tuple[str, ...] = ("color=", "shape=", "direction=d", "size=s", "column=x", "row=y")
    """ATTRIBUTE=LABEL, for each attribute to write under a shorter name or none. These are Figure 9's."""
    verbatim: bool = True
    """Write instructions, values and text answers as the data has them. Off, they lose their case."""
    preamble: str = (
        "Complete based on the following. "
        "Base the answer on Inputs Output pairs that are relevant to the Query Input:"
    )
    """The first line of a prompt that has supports."""
    system: str | None = None
    """The system message. None leaves that to the model's chat template."""
    rename: tuple[str, ...] = ("turn left=lturn", "turn right=rturn")
    """ACTION=WORD, for each action to write as another word. Other actions get _ in place of their spaces."""
    layout: Literal["figure-9", "lines"] = "figure-9"
    """Label each input and output, as the paper does; or write `instruction: actions` on one line."""
    repeats: bool = False
    """Write repeated actions once, with their number: `walk3`, and `( lturn4 walk )2`."""
    chat: bool = True
    """Put the prompt in the model's chat template, if it has one."""
    permute_actions: bool = False
    """Swap the actions' names at random in each training example that has supports. The paper does not."""
    max_tokens: int = bounded(2048, 1)
    """Tokens in a prompt. Past it, whole supports are dropped, the lowest-ranked first."""

    def __post_init__(self) -> None:
        self.rename, self.labels = tuple(self.rename), tuple(self.labels)  # JSON gives lists

    @property
    def respells_actions(self) -> bool:
        return (
            not self.verbatim or self.repeats or self.permute_actions or self.rename != PromptSettings.rename
        )

    def labelled(self) -> dict[str, str]:
        if wrong := [pair for pair in self.labels if "=" not in pair]:
            raise InputError(f"--prompt.labels takes ATTRIBUTE=LABEL, not {wrong[0]!r}")
        return dict(pair.rsplit("=", 1) for pair in self.labels)

    def renamed(self) -> dict[str, str]:
        pairs = [pair.rpartition("=") for pair in self.rename]
        for written, (action, _, word) in zip(self.rename, pairs, strict=True):
            if not action or word.split() != [word]:
                raise InputError(f"--prompt.rename takes ACTION=WORD, with one word, not {written!r}")
        return {action: word for action, _, word in pairs}


@dataclass(kw_only=True)
class AdapterTraining(Training):
    steps: int = bounded(1000, 1)
    """Updates."""
    batch_size: int = bounded(16, 1)
    """Examples in one update, over all processes and accumulation steps."""
    optimizer: Literal["muon", "adamw"] = "adamw"
    """AdamW, or Muon for the adapter's matrices."""
    learning_rate: float = bounded(2e-4, 0)
    """The peak rate."""
    warmup_steps: int = bounded(20, 0)
    """Updates over which the rate rises from zero."""
    checkpoint_every: int = bounded(100, 1)
    """Updates between checkpoints, each with a score on dev data."""
    dev_examples: int = bounded(64, 0)
    """Random dev examples to score at each checkpoint."""
    rank: int = bounded(16, 1)
    """LoRA's rank. Every linear layer but the output head is adapted."""
    alpha: int = bounded(32, 1)
    """LoRA's update is scaled by alpha / rank."""
    dropout: float = bounded(0.0, 0, 0.9)
    """Dropout on the adapter's inputs."""
    four_bit: bool = False
    """Hold the frozen weights in 4 bits (NF4). This needs bitsandbytes."""


@dataclass(kw_only=True)
class AdapterRuntime:
    """How the work is carried out. A run may be resumed with other values."""

    gradient_accumulation: int | None = bounded(None, 1)
    """Split each process's share of a batch into this many passes. None goes by the longest example."""
    gradient_checkpointing: bool | None = None
    """Compute activations again instead of keeping them. None does so unless they are few and on a CPU."""
    report_to: tuple[str, ...] = ()
    """Accelerate's trackers to send metrics to, such as tensorboard or wandb."""


@dataclass(kw_only=True)
class Decoding:
    batch_size: int = bounded(16, 1)
    """Queries decoded together."""
    max_output_tokens: int | None = bounded(None, 1)
    """Where decoding gives up on an answer. None is four times the longest in training, and 16 more."""
    four_bit: bool | None = None
    """Hold the model's weights in 4 bits (NF4). None does as the adapter's training did."""
