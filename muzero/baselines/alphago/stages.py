"""AlphaGo's four training stages. Each runs on every rank, and resumes from its checkpoint if it has one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from muzero import hardware, rng
from muzero.agents import AgentOutput, BaseAgent
from muzero.arena import compute_match_score, play_match
from muzero.arena.match import play_games
from muzero.baselines.alphago.agents import PolicyAgent, evaluate_planes
from muzero.baselines.alphago.dataset import CHUNK_SIZE, DatasetChunks, FeatureSet, PositionDataset
from muzero.baselines.alphago.learning import RolloutPolicy, compute_reinforce_loss, compute_rollout_loss
from muzero.baselines.alphago.run import AlphaGoRun
from muzero.baselines.alphago.settings import STAGES, StageSettings
from muzero.baselines.alphago.stage_loop import StageData, StageLoop
from muzero.envs import VectorEnv
from muzero.envs.go import BLACK, WHITE, Go
from muzero.inference import FrozenNetwork
from muzero.messages import log_rank_zero
from muzero.networks import Network
from muzero.networks.weights import export_weights
from muzero.replay import Batch
from muzero.runtime.lightning_trainer import run_lightning
from muzero.runtime.ranks import RankContext
from muzero.sources import OfflineDataSource
from muzero.storage import save_arrays
from muzero.training.learner import Learner
from muzero.training.loss import LossOutput, UnrolledLoss

_EVAL_POSITION_COUNT = 20_000
_EVAL_GAME_COUNT = 400
_POSITIONS_PER_ITERATION = 2**13  # on each rank, in the stages that train on stored games
_VALUE_GAMES_PER_FILE = 1000

StageMetrics = dict[str, float]


class _ValueGameAgent(BaseAgent):
    """Plays the value network's games: the supervised policy, then one random move, then the REINFORCE policy."""

    def __init__(
        self, supervised_policy: BaseAgent, reinforce_policy: BaseAgent, random_move_numbers: np.ndarray
    ) -> None:
        self._supervised_policy = supervised_policy
        self._reinforce_policy = reinforce_policy
        self._random_move_numbers = random_move_numbers  # [games]

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        _, legal_action_mask = env.get_observations(env_indices)
        actions = rng.sample_categorical(rng_keys, legal_action_mask)
        offsets = env.move_number[env_indices] - self._random_move_numbers[env_indices]
        for agent, mask in (self._supervised_policy, offsets < 0), (self._reinforce_policy, offsets > 0):
            if mask.any():
                actions[mask] = agent.act(env, env_indices[mask], rng_keys[mask]).action
        return AgentOutput(actions)


class StageTrainer:
    """Trains the stages of `run` on one rank. Each name in `STAGES` has a method `train_NAME`."""

    def __init__(self, run: AlphaGoRun, rank_context: RankContext) -> None:
        self._run = run
        self._rank_context = rank_context
        self._env_config = run.env_config
        self._settings = run.settings
        self._plane_features = FeatureSet.create_planes(run.env_config)

    def train_policy(self) -> None:
        """Train the supervised policy network to predict the moves in the game records."""
        train_set, validation_set = self._run.load_dataset("records").split_train_validation(self._settings.held_out)

        def evaluate_policy(network: Network) -> StageMetrics:
            frozen_network = self._freeze_network(network, "fp32")
            return _compute_accuracy(
                validation_set, self._plane_features, lambda planes: evaluate_planes(frozen_network, planes)[0]
            )

        loss = UnrolledLoss(replace(self._settings.policy.make_train_settings(), value_weight=0, ownership_weight=0), 0)
        network = self._run.create_initial_policy()
        stage_data = self._make_offline_data("policy", train_set, self._plane_features)
        self._fit_network("policy", network, loss, stage_data, evaluate_policy)

    def train_rollout(self) -> None:
        """Train the rollout policy to predict the moves in the game records."""
        train_set, validation_set = self._run.load_dataset("records").split_train_validation(self._settings.held_out)
        pattern_features = FeatureSet.create_patterns(self._env_config)

        def evaluate_policy(network: RolloutPolicy) -> StageMetrics:
            return _compute_accuracy(
                validation_set, pattern_features, lambda patterns: network.cpu()(torch.from_numpy(patterns)).numpy()
            )

        stage_data = self._make_offline_data("rollout", train_set, pattern_features)
        self._fit_network("rollout", RolloutPolicy(), compute_rollout_loss, stage_data, evaluate_policy)

    def train_reinforce(self) -> None:
        """Improve the supervised policy with REINFORCE, in games against a pool of its earlier versions."""
        run = self._run

        def evaluate_policy(network: Network) -> StageMetrics:
            agents = self._create_policy_agent(network), self._create_policy_agent(run.load_network("policy"))
            rng_key = rng.derive_keys(self._settings.seed)
            score = compute_match_score(play_match(*agents, self._env_config, range(_EVAL_GAME_COUNT), rng_key))
            return {"score_against_policy": score.score_rate, "games": score.game_count}

        # No symmetries: under one, a move has another probability than it was sampled with, and the loss that lowers
        # that probability is unbounded.
        stage_data = StageData(
            self._plane_features.spec, self._settings.reinforce.updates, self._play_reinforce_games, on_policy=True
        )
        self._fit_network("reinforce", run.load_network("policy"), compute_reinforce_loss, stage_data, evaluate_policy)

    def train_value(self) -> None:
        """Train the value network, from the REINFORCE policy's weights, on the outcomes of self-play games."""
        run = self._run
        file_names = self._generate_value_games()
        if self._rank_context.synchronize_stop_request():
            return
        dataset = PositionDataset.concatenate([run.load_dataset(name) for name in file_names])
        train_set, validation_set = dataset.split_train_validation(self._settings.held_out)
        unrolled_loss = UnrolledLoss(self._settings.value.make_train_settings(), 0)

        def compute_value_loss(network: Network, batch: Batch[torch.Tensor]) -> LossOutput:
            return unrolled_loss(network, batch._replace(policy=0 * batch.policy))

        def evaluate_value(network: Network) -> StageMetrics:
            frozen_network = self._freeze_network(network, "fp32")
            return {
                "squared_error": _compute_value_mse(validation_set, self._plane_features, frozen_network),
                "squared_error_in_training": _compute_value_mse(train_set, self._plane_features, frozen_network),
                "positions": len(train_set.position_indices),
            }

        stage_data = self._make_offline_data("value", train_set, self._plane_features)
        self._fit_network("value", run.load_network("reinforce"), compute_value_loss, stage_data, evaluate_value)

    def _play_reinforce_games(self, learner: Learner, rng_key: np.ndarray) -> np.ndarray:
        """Play one iteration's games against a random member of the opponent pool, and return the learner's moves."""
        run, settings = self._run, self._settings.reinforce
        newest_pool_index, steps_since_addition = divmod(learner.step, settings.updates * settings.pool_rounds)
        if steps_since_addition == 0:
            if self._rank_context.rank == 0:
                save_arrays(run.get_file_path(f"reinforce-pool-{newest_pool_index}"), export_weights(learner.network))
            self._rank_context.all_gather(None)  # a barrier, so that no rank reads the file before it exists
        game_count = self._divide_among_ranks(settings.games)
        env = Go(self._env_config, game_count)
        opponent_index = np.random.default_rng(rng_key).integers(newest_pool_index + 1)
        opponent_network = run.load_network(f"reinforce-pool-{opponent_index}")
        agents = [self._create_policy_agent(learner.network), self._create_policy_agent(opponent_network)]
        black_agent_indices = np.arange(game_count) % 2
        agent_indices = np.stack([black_agent_indices, 1 - black_agent_indices], 1)
        records = play_games(agents, agent_indices, env, rng.derive_keys(rng_key, range(game_count)))
        learner_positions = (
            (game_index, move_index)
            for game_index, record in enumerate(records)
            for move_index, (colour, action) in enumerate(record.moves)
            if colour == (BLACK, WHITE)[game_index % 2] and action < self._env_config.num_points
        )
        dataset = PositionDataset.from_games([record.moves for record in records], learner_positions, env)
        return dataset.make_transitions(self._plane_features, np.arange(len(dataset.position_indices)))

    def _generate_value_games(self) -> list[str]:
        """Write this rank's shard of the missing files of value games, and return the names of all the files."""
        run, rank_context = self._run, self._rank_context
        total_game_count = self._settings.value.games
        policies = [self._create_policy_agent(run.load_network(name)) for name in ("policy", "reinforce")]
        game_ranges: dict[str, range] = {}
        for start in range(0, total_game_count, _VALUE_GAMES_PER_FILE):
            stop = min(start + _VALUE_GAMES_PER_FILE, total_game_count)
            game_ranges[f"value-games-{start}-{stop}"] = range(start, stop)
        missing_names = [name for name in game_ranges if not run.has_file(name)]
        log_rank_zero(f"value: playing {sum(len(game_ranges[name]) for name in missing_names):,} games.")
        missing_names = rank_context.all_gather(missing_names)[0]  # every rank must shard the same list
        for name in missing_names[rank_context.rank :: rank_context.layout.world_size]:
            if not rank_context.stop_request.value:
                run.save_dataset(name, self._play_value_games(policies, game_ranges[name]))
        return list(game_ranges)

    def _play_value_games(self, policies: Sequence[BaseAgent], game_indices: range) -> PositionDataset:
        """Play the value games `game_indices` with the supervised and the REINFORCE policy in `policies`.

        Only the position after each game's random move is an example. The positions of a game share one outcome, so
        the network would memorise the games if it saw more.
        """
        env = Go(self._env_config, len(game_indices))
        rng_keys = rng.derive_keys(self._settings.seed, len(STAGES), game_indices)
        uniform_samples = rng.sample_uniform_batch(rng_keys, 2**32)
        random_move_numbers = (uniform_samples * 1.25 * self._env_config.num_points).astype(int)
        agent = _ValueGameAgent(policies[0], policies[1], random_move_numbers)
        records = play_games([agent], np.zeros((len(env), 2), int), env, rng_keys)
        truncated_games = [
            record.moves[: move_number + 2] for record, move_number in zip(records, random_move_numbers, strict=True)
        ]
        position_indices = (
            (game_index, move_number + 1)
            for game_index, move_number in enumerate(random_move_numbers)
            if len(truncated_games[game_index]) > move_number + 1
        )
        return PositionDataset.from_games(truncated_games, position_indices, env)

    def _divide_among_ranks(self, total_count: int) -> int:
        return -(-total_count // self._rank_context.layout.world_size)

    def _freeze_network(self, network: Network, precision: str = "auto") -> FrozenNetwork:
        return FrozenNetwork(network, self._rank_context.device, precision)

    def _create_policy_agent(self, network: Network) -> PolicyAgent:
        return PolicyAgent(self._freeze_network(network), self._env_config)

    def _derive_stage_key(self, stage_name: str) -> np.ndarray:
        return rng.derive_keys(self._settings.seed, STAGES.index(stage_name), self._rank_context.rank)

    def _make_offline_data(self, stage_name: str, dataset: PositionDataset, feature_set: FeatureSet) -> StageData:
        """Return stage data that loads, in each iteration, as many new positions of `dataset` as the updates sample."""
        rank_context = self._rank_context
        batch_size = self._divide_among_ranks(getattr(self._settings, stage_name).batch_size)
        update_count = max(1, _POSITIONS_PER_ITERATION // batch_size)
        chunk_count = -(-update_count * batch_size // CHUNK_SIZE)

        def generate_transitions(learner: Learner, rng_key: np.ndarray) -> np.ndarray:
            chunks = DatasetChunks(dataset, feature_set, np.random.default_rng(rng_key))
            shuffle_key = rng.derive_keys(self._derive_stage_key(stage_name), rng.RECORDS)
            source = OfflineDataSource(chunks, 1, rank_context.rank, rank_context.world_size, shuffle_key)
            trajectories = source.iterate_trajectories(learner.step // update_count * chunk_count)
            return np.concatenate(list(islice(trajectories, chunk_count)))

        return StageData(feature_set.spec, update_count, generate_transitions)

    def _fit_network[Net: torch.nn.Module](
        self,
        stage_name: str,
        network: Net,
        compute_loss: Callable[[Net, Batch[torch.Tensor]], LossOutput],
        stage_data: StageData,
        evaluate_network: Callable[[Net], StageMetrics],
    ) -> None:
        """Train `network` until the stage ends or a stop is requested.

        At the stage's end, rank 0 evaluates and saves the EMA network, and deletes the intermediate files.
        """
        run, rank_context = self._run, self._rank_context
        stage: StageSettings = getattr(self._settings, stage_name)
        train_settings = replace(stage.make_train_settings(), batch_size=self._divide_among_ranks(stage.batch_size))
        precision = hardware.select_training_precision(rank_context.device, self._settings.trainer.precision)
        learner = Learner(train_settings, network.to(rank_context.device), compute_loss, precision)
        learner.optimizer.kernel_lr_scale = getattr(stage, "kernel_rate", 1.0)
        checkpoint_path = run.get_file_path(f"{stage_name}-checkpoint")
        stage_key = self._derive_stage_key(stage_name)
        loop = StageLoop(stage_name, learner, stage_data, rank_context, checkpoint_path, stage_key)
        if learner.progress < 1:
            run_lightning(loop, rank_context)
        if learner.progress >= 1 and rank_context.rank == 0:
            with torch.no_grad():
                metrics = evaluate_network(learner.ema_network) | {"minutes": learner.seconds / 60}
            save_arrays(run.get_file_path(stage_name), export_weights(learner.ema_network), figures=metrics)
            for path in run.path.glob(f"{stage_name}-*.safetensors"):
                path.unlink()


def _compute_accuracy(
    dataset: PositionDataset, feature_set: FeatureSet, compute_logits: Callable[[np.ndarray], np.ndarray]
) -> StageMetrics:
    """Return the top-1 accuracy of move prediction on a sample of `dataset`, and the sample's size."""
    batches = dataset.sample_batches(feature_set, _EVAL_POSITION_COUNT)
    is_correct = np.concatenate([compute_logits(batch.observation).argmax(1) == batch.action for batch in batches])
    return {"accuracy": float(is_correct.mean()), "positions": len(is_correct)}


def _compute_value_mse(dataset: PositionDataset, feature_set: FeatureSet, network: FrozenNetwork) -> float:
    """Return the mean squared error of the predicted outcomes on a sample of `dataset`."""
    batches = dataset.sample_batches(feature_set, _EVAL_POSITION_COUNT // 4)
    errors = [evaluate_planes(network, batch.observation)[1] - batch.result for batch in batches]
    return float(np.mean(np.concatenate(errors) ** 2))


def train_stages(run: AlphaGoRun, stage_names: Sequence[str], rank_context: RankContext) -> None:
    """Train the stages `stage_names` of `run` in order on this rank, until a stop is requested."""
    for stage_name in stage_names:
        getattr(StageTrainer(run, rank_context), f"train_{stage_name}")()
        if rank_context.synchronize_stop_request():
            return
