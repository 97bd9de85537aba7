"""The composer's first weights. It has no vocabulary, so one that learned made-up squares suits any task.

python -m demogen.train.head_start  # writes them again, in a few minutes
"""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from demogen.train.loop import DEV_EXAMPLES, Stage, train
from demogen.train.made_up import MOST_SYMBOLS, made_up_squares
from demogen.train.settings import InContextTraining, Runtime, Training
from modeling_demogen import InContextConfig, InContextModel
from modeling_demogen.configuration_demogen import InContextSettings
from modeling_demogen.episodes import FIRST_ID, NO_TOKENS, Episode, to_run_tokens

WEIGHTS = Path(__file__).with_suffix(".safetensors")
MAX_RUN = 16
TRAINING = Training(steps=2400, batch_size=32)


def made_up_episodes(count: int, config: InContextConfig, random: np.random.Generator) -> list[Episode]:
    blank = Episode(NO_TOKENS, NO_TOKENS.reshape(0, len(config.attribute_kinds) + config.patch_values))

    def corner(symbols: list[int]) -> Episode:
        tokens = to_run_tokens((FIRST_ID + symbol for symbol in symbols), config.max_run)
        return replace(blank, target=np.array(tokens, dtype=np.int32))

    found = (list(map(corner, one)) for one in made_up_squares(count, config.action_symbols, random))
    return [replace(answer, supports=tuple(others)) for answer, *others in found]


def give_head_start(model: InContextModel) -> bool:
    """Load the shipped weights, unless the model's sizes are others."""
    weights, own = load_file(WEIGHTS), model.state_dict()
    for name, weight in weights.items():
        # The data's longest run may be shorter. A table of lengths starts at 0, and the head at 1.
        if (is_table := "run_embedding" in name) or "length_block.head" in name:
            weights[name] = torch.cat(
                [weight[: model.config.max_run + is_table], weight[MAX_RUN + is_table :]]
            )
    fits = weights.keys() == own.keys() and all(weights[name].shape == own[name].shape for name in own)
    if fits:
        model.load_state_dict(weights)
    return fits


def gentler(settings: InContextTraining) -> InContextTraining:
    """For after a head start, so that the model does not forget the kinds of change that the data lacks."""
    return replace(
        settings,
        steps=max(1, round(settings.steps * 2 / 15)),
        learning_rate=settings.learning_rate / 4,
        made_up_share=min(1.0, 1.6 * settings.made_up_share),
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    settings = asdict(InContextSettings(architecture="composer"))
    model = InContextModel(
        config := InContextConfig(**settings, action_symbols=MOST_SYMBOLS, max_run=MAX_RUN)
    )
    dev = made_up_episodes(DEV_EXAMPLES, config, np.random.default_rng(0))
    with TemporaryDirectory() as folder:
        curve = train(
            model,
            lambda _, random: made_up_episodes(TRAINING.batch_size, config, random),
            dev,
            TRAINING,
            Stage("head start", Path(folder), 0, Runtime()),
        )
    save_file({name: weight.half() for name, weight in model.state_dict().items()}, WEIGHTS)
    print(f"{curve[-1]['dev_exact_match']:.3f} of new made-up squares are right; wrote {WEIGHTS}")


if __name__ == "__main__":
    main()
