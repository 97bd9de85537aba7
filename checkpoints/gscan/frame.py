"""The moving frame: where the actions written so far have taken the agent, and what it sees from there.

Nothing here knows what an action does. Training infers a motion for each symbol from the data.
"""

import torch
from torch import Tensor, nn

from .configuration_demogen import BootstrapConfig
from .episodes import FIRST_ID, Runs

# Cells ahead, cells to the right, and quarter turns to the right.
MOTIONS = {
    "none": (0, 0, 0),
    "forward": (1, 0, 0),
    "right": (0, 1, 0),
    "back": (-1, 0, 0),
    "left": (0, -1, 0),
    "turn right": (0, 0, 1),
    "turn around": (0, 0, 2),
    "turn left": (0, 0, 3),
}
EDGES = 4
MAX_OFFSET = 32
SIGNS = 3


def _axes(heading: Tensor) -> tuple[Tensor, Tensor]:
    """The row and column parts of one step ahead. Heading 0 is the way that columns grow."""
    heading = heading % 4
    return (heading == 1).long() - (heading == 3).long(), (heading == 0).long() - (heading == 2).long()


def dead_reckon(motions: Tensor, lengths: Tensor, start_heading: Tensor | int) -> tuple[Tensor, ...]:
    """Rows moved, columns moved and heading after each run, from `motions` (..., T, 3) and `lengths`."""
    ahead, right, turns = (motions * lengths[..., None]).unbind(-1)
    heading = start_heading + turns.cumsum(-1)
    down, across = _axes(heading)
    return (ahead * down + right * across).cumsum(-1), (ahead * across - right * down).cumsum(-1), heading


def without_agent(entities: Tensor) -> Tensor:
    """The frame stands in for the agent. One padding row keeps an empty scene's shapes valid."""
    return entities[:, 1:] if entities.shape[1] > 1 else torch.zeros_like(entities)


class Frame(nn.Module):
    """Codes the offset from the agent to each entity and to each edge of the grid."""

    motions: Tensor

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.extent = [config.attribute_sizes[config.columns(axis)[0]] for axis in ("row", "column")]
        self.max_offset = min(max(self.extent), MAX_OFFSET)
        self.features = 2 * (self.max_offset + 1 + SIGNS)
        self.start_heading = config.start_heading
        names = ["none"] * FIRST_ID + (config.motions or ["none"] * config.action_symbols)
        self.register_buffer("motions", torch.tensor([MOTIONS[name] for name in names]))

    def forward(self, runs: Runs, facts: Tensor, start: int) -> Tensor:
        """Pair features (B, T - start, F, K): a one-hot magnitude and sign, ahead and to the right.

        Args:
            runs: The prefix, (B, T).
            facts: (B, 5, K), as `locate` gives them.
        """
        reckoned = dead_reckon(self.motions[runs.symbol], runs.length, self.start_heading)
        rows_moved, columns_moved, heading = (part[:, start:, None] for part in reckoned)
        row, column, has_row, has_column, mirrored = facts[:, None].unbind(2)
        row, column = (row - rows_moved) * has_row, (column - columns_moved) * has_column
        down, across = _axes(heading)
        ahead, right = row * down + column * across, row * across - column * down
        if start == 0:
            right[:, :1] *= 1 - 2 * mirrored

        offsets = torch.stack([ahead, right], 2)[:, :, :, None]
        magnitudes = torch.arange(self.max_offset + 1, device=facts.device)[:, None]
        signs = torch.arange(-1, 2, device=facts.device)[:, None]
        codes = [offsets.abs().clamp(max=self.max_offset) == magnitudes, offsets.sign() == signs]
        return torch.cat(codes, 3).flatten(2, 3) & (has_row | has_column).bool()[:, :, None]

    def locate(self, agent: Tensor, cells: Tensor, mirror_first_view: Tensor | None) -> Tensor:
        """Facts (B, 5, EDGES + N) about the edges and the entities, with offsets from the agent's start.

        `agent` is (B, 2) and `cells` (B, N, 2). Both count from 1, with 0 for absent. An edge lies just off
        the grid and has only one coordinate, so the agent always sees its nearest point.
        """
        rows, columns = self.extent
        edges = cells.new_tensor([[0, 0], [rows + 1, 0], [0, 0], [0, columns + 1]]).expand(len(cells), -1, -1)
        edge_axes = cells.new_tensor([[1, 0], [1, 0], [0, 1], [0, 1]]).expand(len(cells), -1, -1)
        offsets = torch.cat([edges, cells], 1) - agent[:, None]
        known = torch.cat([edge_axes, (cells > 0).long()], 1) * (agent[:, None] > 0)
        mirrored = torch.zeros_like(offsets[..., :1])
        if mirror_first_view is not None:
            mirrored = mirrored + mirror_first_view[:, None, None]
        return torch.cat([offsets, known, mirrored], -1).mT
