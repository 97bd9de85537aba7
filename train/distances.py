"""Practice for distances and counts beyond training's, which no example can show as they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modeling_demogen import BootstrapConfig
from modeling_demogen.episodes import FIRST_ID, Episode, describe_runs, pad
from modeling_demogen.frame import MOTIONS, Frame, sight_of

EPISODES = 4096
RAREST_SHARE = 0.005  # of episodes that must reach a total, for it to be learned
UNSURE_DRAFT = 0.7  # below this probability, a draft has often lost count in a rare, long run


def short_sighted(episode: Episode, config: BootstrapConfig) -> Episode:
    """A referent that is out of sight is only "far", so a run to it starts with single steps."""
    assert episode.target is not None and config.motions is not None
    tokens, sight = [], sight_of(config)
    for token in episode.target.tolist():
        symbol, repeats = divmod(token - FIRST_ID, config.max_run)
        if token >= FIRST_ID and any(MOTIONS[config.motions[symbol]][:2]) and repeats >= sight:
            single = token - repeats
            tokens += [single] * (repeats + 1 - sight) + [single + sight - 1]
        else:
            tokens.append(token)
    return replace(episode, target=np.array(tokens, dtype=np.int32), short_sighted=True)


def prepare_for_distance(config: BootstrapConfig, examples: Sequence[Episode]) -> None:
    """Give a config short sight, with the counts that training's answers reach."""
    targets = [one.target for one in examples[:: -(-len(examples) // EPISODES)] if one.target is not None]
    # An answer at a time, since a batch's pairs of runs could fill the memory.
    answers, frame = [describe_runs(pad([one]), config.max_run) for one in targets], Frame(config)
    totals = [int(frame.totals_in_cell(runs).max()) for runs in answers]
    config.sees_far, config.longest_answer = True, max(int(runs.length.sum()) for runs in answers)
    config.unsure_draft = UNSURE_DRAFT
    config.max_total = max(1, int(np.quantile(totals, 1 - RAREST_SHARE, method="higher")))
