"""What a user may choose, and the configs, which add what training has learned about the data.

Each setting is declared here once: the configs inherit these classes, and the command line derives its
flags and help from them. The defaults are the fast recipe's, and retrieval's are the paper's (Appendices D
and E).
"""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, dataclass_transform

from transformers import PreTrainedConfig

from .episodes import END, FIRST_ID, PAD, START
from .records import InputError


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A dataclass field that `check_settings` keeps between `low` and `high`, both included."""
    return field(default=default, metadata={"bounds": (low, high)})


def check_settings(settings: Any, prefix: str = "") -> None:
    """Refuse a setting outside its bounds, by its dotted name."""
    for declared in fields(settings):
        value = getattr(settings, declared.name)
        name = prefix + declared.name
        if is_dataclass(value):
            check_settings(value, f"{name}.")
        elif "bounds" in declared.metadata and value is not None:
            low, high = declared.metadata["bounds"]
            if not low <= value <= high:
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise InputError(f"{name} is {value}; it must be {allowed}")
    if isinstance(settings, LayerSettings) and settings.hidden_size % (2 * settings.num_attention_heads):
        raise InputError(
            f"{prefix}hidden_size ({settings.hidden_size}) must be a multiple of twice "
            f"{prefix}num_attention_heads ({settings.num_attention_heads})"
        )


@dataclass(kw_only=True)
class LayerSettings:
    hidden_size: int = bounded(64, 2)
    """Width of every layer."""
    num_attention_heads: int = bounded(4, 1)
    """Attention heads in each layer."""
    encoder_layers: int = bounded(2, 1)
    """Depth of the encoder."""
    decoder_layers: int = bounded(2, 1)
    """Depth of the decoder."""
    feed_forward_factor: int = bounded(2, 1)
    """Width of a feed-forward block, as a multiple of the hidden size."""
    activation: Literal["relu2", "relu", "silu", "gelu"] = "relu2"
    """Activation in the feed-forward blocks; relu2 is the squared ReLU."""
    pre_norm: bool = True
    """Normalise before each block, and once at the end, instead of after each block."""
    linear_bias: bool = False
    """Give the blocks' linear maps a bias."""
    dropout: float = bounded(0.0, 0, 0.9)
    """Dropout on embeddings and on each block's output."""
    layer_dropout: float = bounded(0.0, 0, 0.9)
    """Chance that training skips a whole attention layer."""
    attention_noise: float = bounded(0.0, 0, 100)
    """Training moves each of the encoder's attention scores up or down by a random amount, at most this.
    A head then cannot rest on a fine balance between two words, which a new pair of words would upset."""
    initializer_range: float | None = bounded(None, 0)
    """Standard deviation of all initial weights. None scales by fan-in and starts each block at zero."""


@dataclass(kw_only=True)
class GeneratorSettings(LayerSettings):
    hidden_size: int = bounded(48, 2)
    """Width of every layer."""
    num_attention_heads: int = bounded(2, 1)
    """Attention heads in each layer."""
    decoder_layers: int = bounded(1, 1)
    """Depth of the decoder."""
    hides_entities: bool = False
    """Delete entities at the same rate as words when corrupting a query, as the paper does."""


@dataclass(kw_only=True)
class BootstrapSettings(LayerSettings):
    architecture: Literal["fast", "reader", "paper", "vilbert", "roformer", "universal", "perceiver"] = "fast"
    """The model with a lexicon and a moving frame, the same with a reader for relations and paraphrases, the
    paper's plain Transformer, or one of its baselines."""
    encoder_layers: int = bounded(3, 1)
    """Depth of the encoder."""
    lexicon: bool = True
    """Fast model: show the encoder only how well each entity matches the words, not its attributes."""
    moving_frame: bool = True
    """Fast model: infer how actions move the agent, and see the scene from where they have led."""
    reader_size: int = bounded(16, 1)
    """Reader: width of what each entity remembers of the words."""
    splits_patches: bool = False
    """Reader: see a picture's patch as a colour and an outline, each by itself."""
    scales_patches: bool = False
    """Reader, with splits_patches: see every outline at one scale, and only compare sizes."""
    factored_runs: bool = False
    """Plain models: read and predict an action token as a symbol and a length, with a table for each."""


@dataclass(kw_only=True)
class InContextSettings(LayerSettings):
    architecture: Literal["fast", "composer", "paper"] = "fast"
    """The model that is equivariant to renaming actions; the same, shown only the three answers of a square;
    or the paper's Figure 2."""
    hidden_size: int = bounded(48, 2)
    """Width of every layer."""
    num_attention_heads: int = bounded(3, 1)
    """Attention heads in each layer."""
    max_context: int = bounded(1024, 1)
    """Tokens of query and supports. Past it, whole supports are dropped, the lowest-ranked first."""
    support_states: bool = False
    """Show each support's state. Supports that come from other states need it."""
    sees_query: bool = False
    """Fast model: also show the query's own words and state."""
    hide_state: bool = False
    """Paper's model: leave out the query's state, so that the answer has to come from the supports."""
    edits: Literal["words", "manner"] = "words"
    """Fast model: know a support by the words that it changes, or by the change in the reader's manner."""
    counting: bool = True
    """Fast model: compare the running total of each symbol with the supports' totals."""
    factored_runs: bool = False
    """Paper's model: read and predict an action token as a symbol and a length, with a table for each."""
    positions: Literal["sequence", "parts"] = "sequence"
    """Paper's model: count positions along the whole sequence; or within each state, instruction and answer,
    with half of the heads kept to a token's own demonstration and the query."""


@dataclass(kw_only=True)
class SupportSettings:
    count: int = bounded(10, 0, 256)
    """Supports kept for a query."""
    samples: int = bounded(64, 1, 65536)
    """Instructions sampled for a query."""
    temperature: float = bounded(1.5, 0.01)
    """Temperature of the sampling."""
    corruption: Literal["span", "random"] = "span"
    """Delete one span of adjacent words before each sample, or each word at random."""
    max_span: int = bounded(2, 1)
    """Longest span to delete."""
    deletion_rate: float = bounded(0.2, 0, 1)
    """Chance of deleting each word, where the corruption is random."""
    single_edits: bool = True
    """Take a sample that differs from the query in several places as one candidate for each place."""
    ranking: Literal["nearest", "likelihood", "manner", "analogy"] = "nearest"
    """Take the nearest unsurprising candidate for each place in the query in turn; or, as the paper does,
    those with the best length-normalised likelihood; or, with the reader, one for each other manner; or the
    corners of squares, for the composer."""
    surprise_margin: float = bounded(1.0, 0)
    """Nearest ranking: a candidate may be this much more surprising than its query, in nats."""
    min_probability: float = bounded(0.0, 0, 1)
    """Drop a generated support if the solver gives its answer less probability than this."""
    draft: bool = True
    """Also show the in-context model the bootstrap's own answer to the query."""
    veto: bool = True
    """Let the draft stand unless the in-context model finds a part of it very unlikely."""
    fallback_below: float = bounded(0.0, 0, 1)
    """Let the solver answer where the in-context model gives its own answer less probability than this."""
    gold_filter: bool = False
    """A leak, for measuring what it is worth: drop supports whose answer is the query's gold answer."""


@dataclass(kw_only=True)
class RetrievalSettings:
    sentence_model: str = "sentence-transformers/all-mpnet-base-v2"
    """The Hub id or folder of the model that embeds instructions. Its weights must be safetensors."""
    state_dimensions: int = bounded(320, 1)
    """Principal components kept of a state's one-hot code."""
    instruction_dimensions: int = bounded(64, 1)
    """Components kept of an instruction's embedding, plus any dimensions that the states leave unused."""
    instruction_weight: float = bounded(0.125, 1e-6)
    """Length of an instruction's vector, where that of its state is 1."""
    query_weight: float = bounded(0.25, 1e-6)
    """GandR: length of the instruction's and the state's vector, where that of the actions is 1."""
    neighbours: int = bounded(128, 1, 65536)
    """Nearest examples from which the supports are chosen."""
    exact_below: int = bounded(20_000, 0)
    """Search exactly among fewer examples than this, and otherwise with a Voronoi index."""
    cells: int = bounded(512, 1)
    """Cells of the Voronoi index, if there are enough examples for so many."""
    probes: int = bounded(10, 1)
    """Cells searched for each query."""


FORMAT_VERSION = 1
# These follow or count the actions in their tokens, which a loop would hide.
COUNTING_ARCHITECTURES = ("fast", "reader", "composer")


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class VersionedConfig(PreTrainedConfig):
    newest_format = FORMAT_VERSION

    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > self.newest_format:
            raise InputError(
                f"the model has format version {self.format_version}, and this release reads up to "
                f"{self.newest_format}; upgrade demogen"
            )
        super().__post_init__(**kwargs)


class Seq2SeqConfig(VersionedConfig):
    """What all three models know of the processor. `DemoGenProcessor.model_sizes` gives these fields.

    Attributes:
        word_vocab_size: Words, with the three special tokens.
        action_symbols: Distinct action symbols.
        max_run: Longest run of one symbol that a single action token stands for.
        max_loop: Most runs that a single action token can repeat.
        attribute_kinds: For each column of `entities`: "named", "number", "row" or "column".
        attribute_sizes: For each column of `entities`, how many values it has.
        patch_values: In a model of pictures, the pixel values that follow those columns.
        max_output_tokens: Where decoding gives up on an output that does not end.
    """

    attribute_map = {"num_hidden_layers": "decoder_layers"}
    settings_format = 2  # with a setting that release 0.1 would ignore
    newest_format = 3  # with an agent that stops facing its referent, scaled patches, or a hidden state

    word_vocab_size: int = FIRST_ID + 1
    action_symbols: int = 1
    max_run: int = 1
    max_loop: int = 1
    attribute_kinds: list[str] = field(default_factory=list)
    attribute_sizes: list[int] = field(default_factory=list)
    patch_values: int = 0
    max_output_tokens: int = 128

    is_encoder_decoder: bool = True
    pad_token_id: int = PAD
    decoder_start_token_id: int = START
    eos_token_id: int = END

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        check_settings(self)
        architecture = getattr(self, "architecture", None)
        if self.max_loop > 1 and architecture in COUNTING_ARCHITECTURES:
            raise InputError(f"max_loop is {self.max_loop}, but the architecture {architecture} needs 1")
        self.stamp_format()

    def stamp_format(self) -> None:
        of_readers = ("headings", "max_total", "sees_far", "splits_patches")
        is_new_reader = any(getattr(self, name, None) for name in of_readers)
        if self.max_loop > 1 or self.has_factored_runs or self.counts_in_parts or is_new_reader:
            self.format_version = self.settings_format
        if any(getattr(self, name, False) for name in ("faces_referent", "scales_patches", "hides_state")):
            self.format_version = self.newest_format

    @property
    def has_factored_runs(self) -> bool:
        return getattr(self, "factored_runs", False)

    @property
    def counts_in_parts(self) -> bool:
        return getattr(self, "positions", None) == "parts"

    @property
    def run_symbols(self) -> int:
        """What an action token can be a run of: the action symbols, and then the loop symbols."""
        return self.action_symbols + self.max_loop - 1

    @property
    def vocab_size(self) -> int:
        """Tokens that the decoder chooses from."""
        return FIRST_ID + self.run_symbols * self.max_run

    @property
    def is_rotary(self) -> bool:
        return getattr(self, "architecture", None) == "roformer"

    @property
    def shares_layers(self) -> bool:
        return getattr(self, "architecture", None) == "universal"

    @property
    def described_columns(self) -> list[int] | slice:
        """The columns of `entities` that say what an entity is like, and not where it is."""
        if self.patch_values:
            return slice(-self.patch_values, None)
        return self.columns("named") + self.columns("number")

    def columns(self, kind: str) -> list[int]:
        """The columns of `entities` that hold attributes of this kind."""
        return [column for column, found in enumerate(self.attribute_kinds) if found == kind]


class GeneratorConfig(Seq2SeqConfig, GeneratorSettings):
    """The instruction generator.

    Attributes:
        surprise_limit: The upper end of the surprise that dev instructions cause in their own states.
    """

    model_type = "demogen-generator"

    surprise_limit: float | None = None

    @property
    def vocab_size(self) -> int:
        return self.word_vocab_size


class BootstrapConfig(Seq2SeqConfig, BootstrapSettings):
    """The bootstrap.

    Attributes:
        latents: How many the Perceiver has.
        motions: For each action symbol, its inferred motion in `frame.MOTIONS`. None is a fixed frame.
        start_heading: The inferred first heading, in right turns from the way that columns grow.
        heading_column, headings: The agent's attribute that sets it instead, and the heading for each index.
        faces_referent: Whether episodes end in front of their entity, and not on it.
        max_total: Larger running totals of an action are shown as this, since training had too few.
        sees_far: Whether training practised for a referent beyond its grid.
        saw_nested_clauses: Whether the reader also trained on demonstrations of a clause inside a clause.
        started_on_small_states: Whether training began with rounds on the states with the fewest entities.
        had_weight_penalty: Whether training had an L2 penalty in its loss.
        has_averaged_weights: Whether its weights are a mean over many updates.
        longest_answer: Its actions, in training. An unsure draft of half that length is put to the vote.
        unsure_draft: So is any draft with less probability than this.
        known_manners: The reader's centre for each manner that training had.
        referring_words: The ids of the words without which the reader often picks another entity.
    """

    model_type = "demogen-bootstrap"

    latents: int = 32
    motions: list[str] | None = None
    start_heading: int = 0
    heading_column: int | None = None
    headings: list[int] | None = None
    faces_referent: bool = False
    max_total: int | None = None
    sees_far: bool = False
    saw_nested_clauses: bool = False
    started_on_small_states: bool = False
    had_weight_penalty: bool = False
    has_averaged_weights: bool = False
    longest_answer: int | None = None
    unsure_draft: float = 0.0
    known_manners: list[list[float]] | None = None
    referring_words: list[int] | None = None


class InContextConfig(Seq2SeqConfig, InContextSettings):
    """The in-context model.

    Attributes:
        veto_limit: A draft falls if one of its tokens has a log-probability below minus this.
        forgets_vetoed: Decode without a draft that fell. It takes a model that trained without some drafts.
        vote_weights: The composer's say in a vote, and that of each rewrite and of the draft.
        saw_made_up_squares: Whether the composer also trained on squares that are not from the data.
        started_as_bootstrap: Whether its first weights were the bootstrap's.
        had_weight_penalty: Whether training had an L2 penalty in its loss.
        has_averaged_weights: Whether its weights are a mean over many updates.
    """

    model_type = "demogen-icl"

    forgets_vetoed: bool = False
    veto_limit: float | None = None
    vote_weights: dict[str, float] | None = None
    saw_made_up_squares: bool = False
    started_as_bootstrap: bool = False
    had_weight_penalty: bool = False
    has_averaged_weights: bool = False
    tie_word_embeddings: bool = True

    @property
    def hides_state(self) -> bool:
        return self.architecture == "paper" and self.hide_state


class DemoGenConfig(VersionedConfig):
    """The bundle.

    Attributes:
        generator_config, bootstrap_config, icl_config: The three models' configs, as dicts. A strategy that
            samples no instructions has no generator, a baseline has only a bootstrap, and `text` none.
        recipe: The name of the recipe that trained it.
        solver, proposers, composers: Its parts, by name. A bundle of format 4 or less lists none, and has
            those that its models and its strategy imply.
        part_files: For each part, the files in its folder under `parts/`.
        separator: What joins an answer's actions into its text.
        form: What every training answer was like, from `Form.to_dict`.
        scales: What a composer's votes are multiplied by, where held-out rows showed that to be better.
        trained_on_dev: The content hash of a data set whose `dev` it ended by training on.
        checks_wording: False where people's sound wordings are too often new to be worth a warning.
        support_settings: The fields of `SupportSettings`.
        strategy: How the supports that the in-context model trained on were made.
        oracle: Whether that strategy calls the world's rules.
        system: The name under which results are reported.
        seed: With the query, it decides the supports.
        rules: The taught rules, as dicts, in the order in which they apply.
        calibration: For a lone draft and for a vote, the slope and the offset that turn the log-odds of an
            answer into those of its `confidence`. A bundle without it gives no confidence.
    """

    model_type = "demogen"
    rules_format = 2  # of a bundle with rules, which a release that would ignore them must refuse
    composer_format = 3
    stand_ins_format = 4  # with a rule of any kind but wrapping
    parts_format = 5
    newest_format = 5

    generator_config: dict[str, Any] | None = None
    bootstrap_config: dict[str, Any] = field(default_factory=dict)
    icl_config: dict[str, Any] | None = None
    recipe: str | None = None
    solver: str | None = None
    proposers: list[str] = field(default_factory=list)
    composers: list[str] = field(default_factory=list)
    part_files: dict[str, list[str]] = field(default_factory=dict)
    separator: str | None = None
    form: dict[str, Any] | None = None
    scales: dict[str, float] = field(default_factory=dict)
    checks_wording: bool = True
    trained_on_dev: str | None = None
    support_settings: dict[str, Any] = field(default_factory=dict)
    strategy: str = "demogen"
    oracle: bool = False
    system: str = "demogen"
    seed: int = 0
    rules: list[dict[str, Any]] = field(default_factory=list)
    calibration: dict[str, list[float]] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.stamp_format()

    def stamp_format(self) -> None:
        needs = {
            self.parts_format: self.solver is not None,
            self.rules_format: bool(self.rules),
            self.composer_format: (self.icl_config or {}).get("architecture") == "composer",
            self.stand_ins_format: any(isinstance(rule, dict) and "kind" in rule for rule in self.rules),
        }
        self.format_version = max([self.format_version, *(number for number in needs if needs[number])])
