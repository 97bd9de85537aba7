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
    heading = heading & 3  # several times faster than a remainder
    return (heading == 1).long() - (heading == 3).long(), (heading == 0).long() - (heading == 2).long()


def dead_reckon(motions: Tensor, lengths: Tensor, start_heading: Tensor | int) -> tuple[Tensor, ...]:
    """Rows moved, columns moved and heading after each run, from `motions` (..., T, 3) and `lengths`."""
    ahead, right, turns = (motions * lengths[..., None]).unbind(-1)
    heading = start_heading + turns.cumsum(-1)
    down, across = _axes(heading)
    return (ahead * down + right * across).cumsum(-1), (ahead * across - right * down).cumsum(-1), heading


def end_of(
    motions: Tensor, lengths: Tensor, start_heading: Tensor | int, faces: bool
) -> tuple[Tensor, Tensor]:
    """Rows and columns (..., 1) to the cell where the runs end, or to the one that the agent `faces`."""
    rows, columns, heading = (part[..., -1:] for part in dead_reckon(motions, lengths, start_heading))
    down, across = _axes(heading)
    return rows + faces * down, columns + faces * across


def without_agent(entities: Tensor) -> Tensor:
    """The frame stands in for the agent. One padding row keeps an empty scene's shapes valid."""
    return entities[:, 1:] if entities.shape[1] > 1 else torch.zeros_like(entities)


def extent_of(config: BootstrapConfig) -> list[int]:
    """The rows and the columns of training's grid."""
    return [config.attribute_sizes[config.columns(axis)[0]] for axis in ("row", "column")]


def sight_of(config: BootstrapConfig) -> int:
    """How far a short-sighted agent can tell its referent's distance."""
    return max(1, min(*extent_of(config), MAX_OFFSET) // 2)


def with_further_edges(facts: Tensor) -> Tensor:
    """The facts of `Frame.locate`, as if the grid had one more row and one more column."""
    moved = facts.clone()
    moved[:, 0, 1] += 1
    moved[:, 1, 3] += 1
    return moved


class Frame(nn.Module):
    """Codes the offset from the agent to each entity and to each edge of the grid."""

    motions: Tensor

    def __init__(self, config: BootstrapConfig) -> None:
        super().__init__()
        self.extent = extent_of(config)
        self.cell = config.columns("row") + config.columns("column")
        self.max_offset = min(max(self.extent), MAX_OFFSET)
        self.features = 2 * (self.max_offset + 1 + SIGNS)
        self.config = config
        names = ["none"] * FIRST_ID + (config.motions or ["none"] * config.action_symbols)
        self.register_buffer("motions", torch.tensor([MOTIONS[name] for name in names]))

    def forward(self, runs: Runs, facts: Tensor, start: int) -> tuple[Tensor, Tensor]:
        """Pair features (B, T - start, F, K), and the heading (B, T - start).

        The features are a one-hot magnitude and sign, ahead and to the right.

        Args:
            runs: The prefix, (B, T).
            facts: (B, 7, K), as `locate` gives them.
        """
        row, column, has_row, has_column, mirrored, first_heading, sight = facts[:, None].unbind(2)
        reckoned = dead_reckon(self.motions[runs.symbol], runs.length, first_heading[..., 0])
        rows_moved, columns_moved, heading = (part[:, start:, None] for part in reckoned)
        row, column = (row - rows_moved) * has_row, (column - columns_moved) * has_column
        down, across = _axes(heading)
        ahead, right = row * down + column * across, row * across - column * down
        if start == 0:
            right[:, :1] *= 1 - 2 * mirrored

        offsets = torch.stack([ahead, right], 2)[:, :, :, None]
        distances = offsets.abs()
        distances = distances.masked_fill(distances > sight[:, :, None, None], self.max_offset)
        magnitudes = torch.arange(self.max_offset + 1, device=facts.device)[:, None]
        signs = torch.arange(-1, 2, device=facts.device)[:, None]
        codes = torch.cat([distances == magnitudes, offsets.sign() == signs], 3).flatten(2, 3)
        return codes & (has_row | has_column).bool()[:, :, None], heading[..., 0] % 4

    def totals_in_cell(self, runs: Runs) -> Tensor:
        """(B, T): each run's total since the agent's last step, and 0 for a step or a turn.

        The view shows how far is left. Totals along the whole path would only teach that paths are short.
        """
        motions = self.motions[runs.symbol]
        cells = motions[..., :2].any(-1).cumsum(-1)
        is_alike = (cells[:, :, None] == cells[:, None]) & (runs.symbol[:, :, None] == runs.symbol[:, None])
        return (is_alike.tril() * runs.length[:, None]).sum(-1) * ~motions.any(-1)

    def first_heading(self, agent: Tensor) -> Tensor:
        """(B, 1), from the agent's attributes (B, columns)."""
        if self.config.headings is None:
            return torch.full_like(agent[:, :1], self.config.start_heading)
        return agent.new_tensor(self.config.headings)[agent[:, self.config.heading_column, None]]

    def is_beyond(self, entities: Tensor) -> Tensor:
        """(B,): whether any of `entities` (B, N, columns) is outside training's grid."""
        return (entities[..., self.cell] > entities.new_tensor(self.extent)).flatten(1).any(1)

    def locate(
        self, agent: Tensor, entities: Tensor, mirror_first_view: Tensor | None, is_dim: Tensor | None = None
    ) -> Tensor:
        """Facts (B, 7, EDGES + N) about the edges and the entities, with offsets from the agent's start.

        `agent` is (B, columns) and `entities` (B, N, columns). Their cells count from 1, with 0 for absent.
        An edge lies just off the grid and has only one coordinate, so the agent always sees its nearest
        point. An entity that `is_dim` (B, N) is only "far" until it comes into sight.
        """
        start, cells = agent[:, None, self.cell], entities[..., self.cell]
        # A state does not say how large its grid is. It is taken to grow alike both ways to hold them all.
        extent = cells.new_tensor(self.extent)
        growth = (torch.cat([start, cells], 1) - extent).amax((1, 2), keepdim=True).clamp(min=0)
        edges = cells.new_tensor([[0, 0], [1, 0], [0, 0], [0, 1]]) * (extent + growth + 1)
        edge_axes = cells.new_tensor([[1, 0], [1, 0], [0, 1], [0, 1]]).expand(len(cells), -1, -1)
        offsets = torch.cat([edges, cells], 1) - start
        known = torch.cat([edge_axes, (cells > 0).long()], 1) * (start > 0)
        zeros = torch.zeros_like(offsets[..., :1])
        mirrored = zeros if mirror_first_view is None else zeros + mirror_first_view[:, None, None]
        sight = zeros + self.max_offset
        if is_dim is not None:
            sight[:, EDGES:, 0].masked_fill_(is_dim, sight_of(self.config))
        heading = zeros + self.first_heading(agent)[:, None]
        return torch.cat([offsets, known, mirrored, heading, sight], -1).mT
