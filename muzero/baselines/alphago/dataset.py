"""AlphaGo's training data: games stored as flat arrays, from which positions are rebuilt on demand."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from muzero import replay
from muzero.baselines.alphago import features, rollouts
from muzero.envs import EnvironmentSpec, InputSpec
from muzero.envs.go import BLACK, Go, GoSettings
from muzero.envs.go.position import IllegalMoveError, Move
from muzero.envs.symmetry import get_symmetry_table
from muzero.errors import UserError
from muzero.records import SgfRecord

CHUNK_SIZE = 256  # positions that are rebuilt in one batch


class FeatureSet(NamedTuple):
    """The input features of one stage's network."""

    env_config: GoSettings
    spec: EnvironmentSpec  # of the replay buffer that stores these features
    compute_features: Callable[[Go], np.ndarray]  # for every game in the environment

    @classmethod
    def create_planes(cls, env_config: GoSettings) -> "FeatureSet":
        """Return the input planes of the policy and value networks."""
        input_spec = InputSpec("planes", (env_config.size, env_config.size, features.PLANE_COUNT), "bits")
        spec = replace(env_config.spec, inputs=(input_spec,))
        return cls(env_config, spec, lambda env: features.compute_planes(env, np.arange(len(env))))

    @classmethod
    def create_patterns(cls, env_config: GoSettings) -> "FeatureSet":
        """Return the pattern features of the rollout policy.

        A symmetry changes the pattern indices themselves, so the replay buffer cannot augment them.
        """
        input_spec = InputSpec("patterns", (env_config.num_points, rollouts.TABLE_COUNT), "int32")
        spec = replace(env_config.spec, inputs=(input_spec,), symmetric=False)
        return cls(env_config, spec, lambda env: rollouts.compute_features(env, len(env)))


class PositionBatch(NamedTuple):
    """A batch of positions and their targets, from the perspective of the player to move."""

    observation: np.ndarray  # [batch, ...]
    action: np.ndarray  # [batch]: the move that was played
    result: np.ndarray  # [batch]: the game's outcome
    ownership: np.ndarray  # int8 [batch, points]: the final owner of each point


class PositionDataset(NamedTuple):
    """Games, and the positions in them that are training examples."""

    moves: np.ndarray  # int16 [moves, 2]: colour and action. A game's setup stones come first, as if they were moves
    game_offsets: np.ndarray  # int64 [games]: the index in `moves` of each game's first move
    position_indices: np.ndarray  # int32 [positions, 2]: a game's index, and the index in it of the move to predict
    results: np.ndarray  # float32 [games]: the outcome for Black, or 0 if it is not a target
    ownership: np.ndarray  # int8 [games, points]: 1 for Black. It has no columns if it is not a target

    @classmethod
    def from_games(
        cls, games: Sequence[Sequence[Move]], position_indices: Iterable[tuple[int, int]], final_env: Go | None = None
    ) -> "PositionDataset":
        """Build a dataset from move lists.

        Args:
            games: The moves of each game.
            position_indices: The game index and the move index of each training example.
            final_env: The same games in their final positions, if their outcomes and ownership are targets.
        """
        moves = np.array([move for game in games for move in game], np.int16).reshape(-1, 2)
        results = np.sign(final_env.get_scores()) if final_env else np.zeros(len(games))
        ownership = final_env.get_ownership() if final_env else np.zeros((len(games), 0), np.int8)
        game_offsets = np.cumsum([0, *map(len, games)])[:-1]
        index_array = np.array(list(position_indices), np.int32).reshape(-1, 2)
        return cls(moves, game_offsets, index_array, results.astype(np.float32), ownership)

    @classmethod
    def concatenate(cls, datasets: Sequence["PositionDataset"]) -> "PositionDataset":
        """Return one dataset with the games and positions of all `datasets`, in order."""
        move_offsets = np.cumsum([0, *(len(dataset.moves) for dataset in datasets)])
        first_game_indices = np.cumsum([0, *(len(dataset.game_offsets) for dataset in datasets)])
        shifted_datasets = (
            dataset._replace(
                game_offsets=dataset.game_offsets + move_offsets[index],
                position_indices=dataset.position_indices + np.array([first_game_indices[index], 0], np.int32),
            )
            for index, dataset in enumerate(datasets)
        )
        return cls(*map(np.concatenate, zip(*shifted_datasets, strict=True)))

    def split_train_validation(self, validation_fraction: float) -> tuple["PositionDataset", "PositionDataset"]:
        """Return a training set and a validation set, which has about `validation_fraction` of the games.

        A checksum of its moves assigns each game, so duplicates of a game are always in the same set.
        """
        checksums = np.array([zlib.crc32(game.data) for game in np.split(self.moves, self.game_offsets[1:])])
        is_validation = (checksums < validation_fraction * 2**32)[self.position_indices[:, 0]]
        if is_validation.all() or not is_validation.any():
            raise UserError(
                f"{len(self.game_offsets):,} game(s) are too few for held_out={validation_fraction:g}: "
                "the training set and the validation set each need at least one position."
            )
        train_set = self._replace(position_indices=self.position_indices[~is_validation])
        validation_set = self._replace(position_indices=self.position_indices[is_validation])
        return train_set, validation_set

    def build_batch(
        self, feature_set: FeatureSet, rows: np.ndarray, symmetry_indices: np.ndarray | int = 0
    ) -> PositionBatch:
        """Rebuild positions by replaying their games.

        Args:
            feature_set: The features to compute as observations.
            rows: Indices into `position_indices`, [batch].
            symmetry_indices: The board symmetry to apply, from 0 (the identity) to 7: one for all rows, or [batch].
        """
        env_config = feature_set.env_config
        batch_size = len(rows)
        permutations = get_symmetry_table(env_config.size)[np.broadcast_to(symmetry_indices, batch_size)]
        env = Go(env_config, batch_size, has_move_limit=False)
        game_indices, move_indices = self.position_indices[rows].T
        colours, actions = self.moves[self.game_offsets[game_indices] + move_indices].T
        for row, (offset, move_count) in enumerate(zip(self.game_offsets[game_indices], move_indices, strict=True)):
            moves = self.moves[offset : offset + move_count]
            env.replay_moves(row, np.stack([moves[:, 0], permutations[row, moves[:, 1]]], 1))
            env.set_player_to_move(row, int(colours[row]))
        signs = np.where(colours == BLACK, 1, -1)
        ownership = np.zeros((batch_size, env_config.num_points), np.int8)
        if self.ownership.size:
            np.put_along_axis(ownership, permutations[:, :-1], signs[:, None] * self.ownership[game_indices], 1)
        return PositionBatch(
            observation=feature_set.compute_features(env),
            action=permutations[np.arange(batch_size), actions],
            result=signs * self.results[game_indices],
            ownership=ownership,
        )

    def make_transitions(
        self, feature_set: FeatureSet, rows: np.ndarray, symmetry_indices: np.ndarray | int = 0
    ) -> np.ndarray:
        """Return the positions of `build_batch` as transitions for the replay buffer.

        Each is a one-step episode whose reward is the game's outcome.
        """
        batch = self.build_batch(feature_set, rows, symmetry_indices)
        one_hot_actions = np.arange(feature_set.env_config.num_actions) == batch.action[:, None]
        return replay.make_transitions(
            feature_set.spec,
            batch.observation,
            one_hot_actions,
            action=batch.action,
            policy=one_hot_actions,
            reward=batch.result,
            ownership=batch.ownership * replay.OWNERSHIP_SCALE,
        )

    def sample_batches(self, feature_set: FeatureSet, max_count: int) -> Iterator[PositionBatch]:
        """Yield a fixed random sample of at most `max_count` positions in all, without symmetries, for evaluation."""
        rows = np.random.default_rng(0).permutation(len(self.position_indices))[:max_count]
        chunk_count = -(-len(rows) // CHUNK_SIZE)
        return (self.build_batch(feature_set, chunk_rows) for chunk_rows in np.array_split(rows, chunk_count))


@dataclass(frozen=True)
class DatasetChunks:
    """Presents a dataset to `OfflineDataSource` as trajectories of at most `CHUNK_SIZE` positions.

    Each chunk is strided over all the games, since the positions of one game are strongly correlated.
    """

    dataset: PositionDataset
    feature_set: FeatureSet
    generator: np.random.Generator  # samples the symmetry of each position

    def __len__(self) -> int:
        return -(-len(self.dataset.position_indices) // CHUNK_SIZE)

    def get_trajectory(self, index: int) -> np.ndarray:
        """Return the transitions of chunk `index`, each under a random symmetry."""
        rows = np.arange(index, len(self.dataset.position_indices), len(self))
        return self.dataset.make_transitions(self.feature_set, rows, self.generator.integers(8, size=len(rows)))


def extract_moves(record: SgfRecord) -> tuple[list[Move], list[int]]:
    """Return the setup stones and moves of `record` as one list, and the indices in it of the moves to learn.

    The list ends before the first move that is illegal or follows an edit of the board. Passes are not learned. Only
    moves are targets, so the record's komi and result have no effect.
    """
    record = record.with_rules(None)  # it is replayed under the training rules
    move_count = min((move_number for move_number in record.setups if move_number), default=len(record.moves))
    setup_stones = record.get_position(0).setup
    ends_at_edit = move_count > 0 and move_count in record.setups
    try:
        record.get_position(move_count - 1 if ends_at_edit else move_count)
    except IllegalMoveError as error:
        move_count = error.move_number - 1
    moves = [*setup_stones, *record.moves[:move_count]]
    return moves, [index for index in range(len(setup_stones), len(moves)) if moves[index][1] < record.size**2]
