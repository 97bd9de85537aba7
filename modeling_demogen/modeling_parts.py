"""The three models of the paper's section 3. A config's `architecture` picks the encoder and the decoder."""

from pathlib import Path

from .configuration_demogen import BootstrapConfig, GeneratorConfig, InContextConfig
from .familiarity import Familiarity
from .hub import SavedFiles
from .modeling_bootstrap import FrameDecoder, ReferentEncoder
from .modeling_composer import SquareDecoder, SquareEncoder
from .modeling_icl import SupportEncoder
from .modeling_pointer import PointerDecoder
from .modeling_reader import ReadingEncoder
from .modeling_transformer import (
    LatentEncoder,
    PlainDecoder,
    PlainEncoder,
    RotaryEncoder,
    SequenceEncoder,
    TwoStreamEncoder,
)
from .records import InputError
from .seq2seq import Seq2SeqModel

BOOTSTRAPS = {
    "fast": (ReferentEncoder, FrameDecoder),
    "reader": (ReadingEncoder, FrameDecoder),
    "paper": (PlainEncoder, PlainDecoder),
    "vilbert": (TwoStreamEncoder, PlainDecoder),
    "roformer": (RotaryEncoder, PlainDecoder),
    "universal": (PlainEncoder, PlainDecoder),
    "perceiver": (LatentEncoder, PlainDecoder),
}


class GeneratorModel(Seq2SeqModel):
    """Writes a whole instruction, from a state and an instruction with words deleted, as BART does.

    Its `input_ids` are the surviving words and the end token, and its `labels` are words.
    """

    config: GeneratorConfig

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__(config, PlainEncoder(config), PlainDecoder(config))
        self.post_init()


class BootstrapModel(Seq2SeqModel):
    """Answers an instruction in a state, with no supports."""

    config: BootstrapConfig

    def __init__(self, config: BootstrapConfig) -> None:
        encoder, decoder = BOOTSTRAPS[config.architecture]
        super().__init__(config, encoder(config), decoder(config))
        self.familiarity: Familiarity | None = None
        self.post_init()

    def _load_companions(self, files: SavedFiles) -> None:
        self.familiarity = Familiarity.load(files)

    def _save_companions(self, folder: Path) -> None:
        if self.familiarity is not None:
            self.familiarity.save(folder)

    @property
    def reader_encoder(self) -> ReadingEncoder:
        if not isinstance(self.encoder, ReadingEncoder):
            raise InputError("manners and referents need a bootstrap whose architecture is reader")
        return self.encoder


class InContextModel(Seq2SeqModel):
    """Composes a query's answer from its supports."""

    config: InContextConfig

    def __init__(self, config: InContextConfig) -> None:
        if config.architecture == "composer":
            super().__init__(config, SquareEncoder(config), SquareDecoder(config))
        elif config.architecture == "fast":
            super().__init__(config, SupportEncoder(config), PointerDecoder(config))
        else:
            super().__init__(config, SequenceEncoder(config), PlainDecoder(config))
            # The supports' actions and the answer share one embedding and one norm.
            tables = ["symbols.weight", "lengths.weight"] if config.factored_runs else ["weight"]
            self._tied_weights_keys = {
                **{f"decoder.embedding.{table}": f"encoder.action_embedding.{table}" for table in tables},
                "decoder.input_norm.0.weight": "encoder.input_norm.0.weight",
                "decoder.input_norm.0.bias": "encoder.input_norm.0.bias",
            }
        self.post_init()
