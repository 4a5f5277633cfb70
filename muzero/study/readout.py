"""Decodes Go stones from hidden states, with a small readout network that is fitted to a frozen model."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from muzero.build.model_files import LoadedModel
from muzero.envs.go import EMPTY, WHITE
from muzero.formats import Json
from muzero.study.probes import ProbeTrajectory, get_probe_depth, unroll_hidden_states

_ROLLOUT_LENGTH = 6  # moves
_UPDATE_COUNT = 400
_BATCH_SIZE = 1024
_MAX_TRAINING_POINTS = 200_000
# Converts between (empty, Black, White) and (empty, player to move, opponent) when White is to move.
_SWAP_COLOURS = np.array([0, 2, 1])


def _to_channels_last(hidden_state: Tensor) -> Tensor:
    return hidden_state.movedim(1, -1)


def _get_relative_boards(trajectory: ProbeTrajectory) -> Tensor:
    """Return each board with colours relative to the player to move, as in the network's observation."""
    white_to_move = trajectory.to_play[:, None, None] == WHITE
    return torch.from_numpy(np.where(white_to_move, _SWAP_COLOURS[trajectory.boards], trajectory.boards))


def fit_readout(model: LoadedModel, trajectories: Sequence[ProbeTrajectory]) -> nn.Module:
    """Fit a classifier from one point's channels to its stone, over the unroll depths that `model` was trained on."""
    feature_chunks, label_chunks = [], []
    with torch.no_grad():
        for trajectory in trajectories:
            hidden_states = unroll_hidden_states(model.network, trajectory, model.settings.unroll_steps)
            for depth, hidden_state in enumerate(hidden_states):
                feature_chunks.append(_to_channels_last(hidden_state).flatten(0, 2))
                label_chunks.append(_get_relative_boards(trajectory)[depth:].flatten())
            if sum(map(len, label_chunks)) > _MAX_TRAINING_POINTS:
                break
    features, labels = torch.cat(feature_chunks), torch.cat(label_chunks)
    channel_count = features.shape[1]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        readout = nn.Sequential(
            nn.BatchNorm1d(channel_count), nn.Linear(channel_count, 64), nn.ReLU(), nn.Linear(64, 3)
        )
        optimizer = torch.optim.Adam(readout.parameters(), 1e-2)
        for indices in torch.randint(len(features), (_UPDATE_COUNT, _BATCH_SIZE)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(readout(features[indices]), labels[indices]).backward()
            optimizer.step()
    return readout.eval()


def _decode_stones(readout: nn.Module, hidden_state: Tensor) -> Tensor:
    """Return the probabilities of (empty, player to move, opponent), as [positions, size, size, 3]."""
    features = _to_channels_last(hidden_state)
    return readout(features.flatten(0, 2)).softmax(1).view(*features.shape[:3], 3)


@torch.no_grad()
def measure_readout_errors(
    model: LoadedModel, readout: nn.Module, trajectories: Sequence[ProbeTrajectory]
) -> dict[str, list[float | None]]:
    """Return two fractions of the board at each unroll depth, or None at a depth without samples.

    `points_misread` are those that `readout` misclassifies, and `points_changed` differ from the unroll's first board.
    """
    max_depth = get_probe_depth(model)
    fractions: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for trajectory in trajectories:
        for depth, hidden_state in enumerate(unroll_hidden_states(model.network, trajectory, max_depth)):
            misread = _decode_stones(readout, hidden_state).argmax(3) != _get_relative_boards(trajectory)[depth:]
            changed = trajectory.boards[depth:] != trajectory.boards[: len(hidden_state)]
            fractions["points_misread", depth] += misread.float().mean((1, 2)).tolist()
            fractions["points_changed", depth] += changed.mean((1, 2)).tolist()

    def compute_mean(values: list[float]) -> float | None:
        return float(np.mean(values)) if values else None

    return {
        name: [compute_mean(fractions[name, depth]) for depth in range(max_depth + 1)]
        for name in ("points_misread", "points_changed")
    }


@torch.no_grad()
def decode_rollout(model: LoadedModel, readout: nn.Module, trajectories: Sequence[ProbeTrajectory]) -> Json:
    """Return the real and the decoded boards of one unroll around a capture, in the form in which they are cached.

    The capture is the first one of several stones, or else of one stone. This choice does not depend on `readout`.
    """
    candidates = [
        (int(((board != EMPTY) & (next_board == EMPTY)).sum()), trajectory, move_index)
        for trajectory in trajectories
        for move_index, (board, next_board) in enumerate(pairwise(trajectory.boards))
    ]
    captured_count, trajectory, move_index = max(candidates, key=lambda candidate: min(candidate[0], 2))
    start = max(0, move_index - 1)
    max_depth = min(_ROLLOUT_LENGTH, len(trajectory.action) - start)
    frames = []
    for depth, hidden_state in enumerate(unroll_hidden_states(model.network, trajectory, max_depth)):
        probs = _decode_stones(readout, hidden_state[start, None])[0].double().numpy().round(3)
        if trajectory.to_play[start + depth] == WHITE:
            probs = probs[..., _SWAP_COLOURS]
        action = int(trajectory.action[start + depth - 1]) if depth > 0 else None
        frames.append({"action": action, "real": trajectory.boards[start + depth].tolist(), "imagined": probs.tolist()})
    return {"frames": frames, "captured": captured_count, "capture_depth": move_index - start + 1}
