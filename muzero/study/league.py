"""A league that rates the players of a two-player game on one Elo scale.

Every game is cached, so a later report plays only the games that are missing.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice, pairwise

import numpy as np

from muzero import rng
from muzero.arena.elo import Z_95
from muzero.arena.match import DEFAULT_OPENING_MOVES, make_env_with_openings, play_games
from muzero.envs import EnvConfig
from muzero.formats import Json
from muzero.report import ratings
from muzero.report.results import Strength
from muzero.study.cache import MeasurementCache, MeasurementJob, compute_digest
from muzero.study.players import RatedPlayer

GNUGO_PLAYER = RatedPlayer("gnugo", "gnugo")
RANDOM_PLAYER = RatedPlayer("random", "random")

_MATCHMAKING_STD = 180.0  # Elo: the noise that is added to a player's rating to choose its opponents

_MAX_BATCH_PAIRS = 400
_MAX_BATCH_PLAYERS = 40
_MAX_BATCH_NODES = 200_000
_MIN_BATCH_PAIRS = 6  # loading the players dominates the time of a smaller batch
_BATCH_COUNT = 16  # the target for each round of games. It is not the core count, which would change the results

# Calibration plays extra games to measure the Elo difference between the reference (rated 0) and the final weights.
_CALIBRATION_RADIUS = 150.0  # Elo: the required radius of that difference's 95% interval
_MIN_CALIBRATION_BUDGET = 256  # games beyond the quotas
_MAX_GNUGO_GAMES = 96  # GNU Go is left out of calibration once it has played this many games
_MAX_CALIBRATION_PLAYERS = 64
_DIRECT_PAIR_COUNT = 8  # pairs of games between the reference and the final weights
_PAIRS_BETWEEN_FITS = 12

PlayerPair = tuple[RatedPlayer, RatedPlayer]  # plays two games, one with each colour
LeagueGame = Json  # the ids of `black` and `white`, Black's `score`, the `actions`, and the opening's RNG `key`


class League:
    """Schedules games between players and fits their ratings. A player joins by receiving a quota of games."""

    def __init__(self, env_config: EnvConfig, cache: MeasurementCache) -> None:
        self._env_config = env_config
        self._cache = cache
        self._key_prefix = f"games-{compute_digest(*env_config.comparison_key)}-"
        self._games: list[LeagueGame] = [game for batch in cache.read_by_prefix(self._key_prefix) for game in batch]
        self._quotas: dict[RatedPlayer, int] = {}

    @property
    def games(self) -> list[LeagueGame]:
        """The games between the current players. The cache may also hold games of other players."""
        player_ids = {player.id for player in self._quotas}
        return [game for game in self._games if game["black"] in player_ids and game["white"] in player_ids]

    def fill_quotas(self, quotas: Mapping[RatedPlayer, int], elo_estimates: Mapping[RatedPlayer, float]) -> None:
        """Play until each player has its quota of games, against opponents with similar `elo_estimates`."""
        for player, quota in quotas.items():
            self._quotas[player] = max(quota, self._quotas.get(player, 0))
        game_counts = Counter(game[colour] for game in self.games for colour in ("black", "white"))
        missing_pair_counts = {
            player: max(0, quota - game_counts[player.id] + 1) // 2 for player, quota in self._quotas.items()
        }
        generator = np.random.default_rng(len(self._games))
        pairs = _match_players(missing_pair_counts, elo_estimates, generator)
        pairs += self._find_connecting_pairs(elo_estimates)
        self._play_round(pairs, generator)

    def calibrate_reference(
        self, reference: RatedPlayer, final_players: Collection[RatedPlayer], candidates: Collection[RatedPlayer]
    ) -> bool:
        """Play extra games until the mean Elo of `final_players` relative to `reference` is known precisely enough.

        Args:
            reference: The player that would be rated 0.
            final_players: The final weights of each run.
            candidates: The players that are cheap enough to play the extra games.

        Returns:
            False if the budget of games cannot reach `_CALIBRATION_RADIUS`.
        """
        quota_game_count = sum(self._quotas.values()) // 2
        max_game_count = quota_game_count + max(_MIN_CALIBRATION_BUDGET, quota_game_count // 4)
        opponents = [player for player in final_players if player != reference]
        final_ids = {player.id for player in final_players}
        while True:
            strengths = self.compute_ratings(reference)
            target_errors = _average_error_samples(strengths, final_players)
            if Z_95 * target_errors.std() <= _CALIBRATION_RADIUS:
                return True
            games = self.games
            generator = np.random.default_rng(len(self._games))
            # A chain of one-sided matches can overestimate the difference, so direct games are played first.
            direct_count = sum(game["black"] == reference.id and game["white"] in final_ids for game in games)
            if direct_count < _DIRECT_PAIR_COUNT and opponents:
                next_opponents = islice(cycle(opponents), direct_count, _DIRECT_PAIR_COUNT)
                self._play_round([(reference, opponent) for opponent in next_opponents], generator)
                continue
            ranked = sorted(candidates, key=lambda player: strengths[player].value)
            stride = math.ceil(len(ranked) / _MAX_CALIBRATION_PLAYERS)
            players = list(dict.fromkeys([reference, *ranked[::stride], ranked[-1]]))
            pairs = _plan_calibration_pairs(players, strengths, target_errors, games, max_game_count)
            if pairs is None:
                return False
            self._play_round(pairs[:_PAIRS_BETWEEN_FITS], generator)

    def compute_ratings(self, reference: RatedPlayer) -> dict[RatedPlayer, Strength]:
        """Fit every player's Elo, with `reference` at 0. Identical games are not independent, and count once."""
        player_indices = {player.id: index for index, player in enumerate(self._quotas)}
        points = np.zeros((len(player_indices), len(player_indices)))
        distinct_games = {(game["black"], game["white"], *game["actions"]): game for game in self.games}
        for game in distinct_games.values():
            black, white = player_indices[game["black"]], player_indices[game["white"]]
            black_points = (np.sign(game["score"]) + 1) / 2
            points[black, white] += black_points
            points[white, black] += 1 - black_points
        fitted = ratings.fit_ratings(points, player_indices[reference.id])
        game_counts = (points + points.T).sum(1)
        strengths = {
            player: Strength(float(elo), float(elo - radius), float(elo + radius), round(game_count), error_samples)
            for player, elo, radius, error_samples, game_count in zip(self._quotas, *fitted, game_counts, strict=True)
        }
        strengths[reference] = strengths[reference]._replace(low=None, high=None)  # it is 0 by definition
        return strengths

    def _play_round(self, pairs: Sequence[PlayerPair], generator: np.random.Generator) -> None:
        jobs = []
        for batch in _split_into_batches(pairs):
            seed = int(generator.integers(2**62))
            key = self._key_prefix + compute_digest(seed, [(first.id, second.id) for first, second in batch])
            jobs.append(MeasurementJob(key, partial(_play_pairs, self._env_config, batch, seed)))
        self._games += [game for batch in self._cache.run_jobs("Rating", jobs) for game in batch]

    def _find_connecting_pairs(self, elo_estimates: Mapping[RatedPlayer, float]) -> Iterator[PlayerPair]:
        """Yield the pairs of neighbours in `elo_estimates` that are needed to make the graph of games connected."""
        components = {player.id: {player.id} for player in self._quotas}

        def merge_components(first_id: str, second_id: str) -> bool:
            """Return whether the two players were in different components."""
            if components[first_id] is components[second_id]:
                return False
            merged = components[first_id] | components[second_id]
            components.update(dict.fromkeys(merged, merged))
            return True

        for game in self.games:
            merge_components(game["black"], game["white"])
        for first, second in pairwise(sorted(self._quotas, key=lambda player: elo_estimates[player])):
            if merge_components(first.id, second.id):
                yield first, second


def _average_error_samples(strengths: Mapping[RatedPlayer, Strength], players: Collection[RatedPlayer]) -> np.ndarray:
    """Return samples of the error in the mean rating of `players`."""
    return np.mean([strengths[player].error_samples for player in players], 0)


def _plan_calibration_pairs(
    players: Sequence[RatedPlayer],
    strengths: Mapping[RatedPlayer, Strength],
    target_errors: np.ndarray,
    games: Sequence[LeagueGame],
    max_game_count: int,
) -> list[PlayerPair] | None:
    """Return the pairs of `players` that are expected to reduce `target_errors` to `_CALIBRATION_RADIUS`.

    Return None if that takes more than `max_game_count` games, including the `games` that are already played.
    """
    remaining_games = dict.fromkeys(players, math.inf)
    gnugo_game_count = sum(GNUGO_PLAYER.id in (game["black"], game["white"]) for game in games)
    remaining_games[GNUGO_PLAYER] = _MAX_GNUGO_GAMES - gnugo_game_count
    elo = np.array([strengths[player].value for player in players])
    error_samples = np.array([strengths[player].error_samples for player in players])
    available = np.array([remaining_games[player] > 0 for player in players])
    plans = ratings.select_informative_pairs(elo, error_samples, target_errors, available)
    pairs = []
    for plan in islice(plans, max(0, max_game_count - len(games)) // 2):
        pairs.append((players[plan.first], players[plan.second]))
        for index in plan.first, plan.second:
            remaining_games[players[index]] -= 2
            available[index] = remaining_games[players[index]] > 0
        if plan.radius <= _CALIBRATION_RADIUS:
            return pairs
    return None


def _match_players(
    pair_counts: Mapping[RatedPlayer, int], elo_estimates: Mapping[RatedPlayer, float], generator: np.random.Generator
) -> list[PlayerPair]:
    """Match players of similar strength, so that each is in at least its `pair_counts` pairs.

    A player has one entry per required pair, at its estimated Elo plus noise. Adjacent entries are matched.
    """
    entries = [player for player, count in pair_counts.items() for _ in range(count)]
    noisy_elo = generator.normal([elo_estimates[player] for player in entries], _MATCHMAKING_STD)
    pairs = []
    unmatched: list[RatedPlayer] = []
    for index in np.argsort(noisy_elo):
        player = entries[index]
        if unmatched and unmatched[-1] != player:
            pairs.append((unmatched.pop(), player))
        else:
            unmatched.append(player)
    for player in unmatched:  # its opponents have met their quotas, so cheap ones are preferred
        opponents = [other for other in pair_counts if other not in (player, GNUGO_PLAYER)] or [GNUGO_PLAYER]
        target_elo = generator.normal(elo_estimates[player], _MATCHMAKING_STD)
        opponent = min(opponents, key=lambda other: abs(elo_estimates[other] - target_elo) + other.simulations)
        pairs.append((player, opponent))
    return pairs


def _count_nodes(pairs: Sequence[PlayerPair]) -> int:
    """Return the search nodes that the two games of all `pairs` hold at once, which is also a measure of their cost."""
    return 2 * sum(player.simulations for pair in pairs for player in pair)


def _split_into_batches(pairs: Sequence[PlayerPair]) -> list[list[PlayerPair]]:
    """Split `pairs` into contiguous batches of similar cost, so that a player's games are mostly in one batch.

    The costliest batches come first, and those with GNU Go, which are short, come last.
    """
    local_pairs = [pair for pair in pairs if GNUGO_PLAYER not in pair]
    target_node_count = _count_nodes(local_pairs) / _BATCH_COUNT
    batches: list[list[PlayerPair]] = [[]]
    for pair in local_pairs:
        batch = batches[-1]
        node_count = _count_nodes(batch)
        players = {player for batch_pair in batch for player in batch_pair}
        is_full = len(batch) >= _MAX_BATCH_PAIRS or len(players) >= _MAX_BATCH_PLAYERS or node_count >= _MAX_BATCH_NODES
        if is_full or (len(batch) >= _MIN_BATCH_PAIRS and node_count >= target_node_count):
            batches.append([])
        batches[-1].append(pair)
    # GNU Go needs one process per game, so batching its games saves nothing.
    gnugo_batches = [[pair] for pair in pairs if GNUGO_PLAYER in pair]
    return [*sorted(filter(None, batches), key=_count_nodes, reverse=True), *gnugo_batches]


def _play_pairs(env_config: EnvConfig, pairs: Sequence[PlayerPair], seed: int) -> list[LeagueGame]:
    """Play two games for each of `pairs`, from the same random opening and with the colours swapped."""
    matchups = [matchup for pair in pairs for matchup in (pair, pair[::-1])]
    game_counts = Counter(player for matchup in matchups for player in matchup)
    agent_indices = {player: index for index, player in enumerate(game_counts)}
    game_indices = np.arange(len(matchups))
    opening_keys = rng.derive_keys(seed, 0, game_indices // 2)
    records = play_games(
        [player.create_agent(count) for player, count in game_counts.items()],
        np.array([[agent_indices[player] for player in matchup] for matchup in matchups]),
        make_env_with_openings(env_config, opening_keys, DEFAULT_OPENING_MOVES),
        rng.derive_keys(seed, 1, game_indices),
    )
    return [
        {
            "black": black.id,
            "white": white.id,
            "score": record.score,
            "actions": [move[1] for move in record.moves],
            "key": opening_key,
        }
        for (black, white), record, opening_key in zip(matchups, records, opening_keys.tolist(), strict=True)
    ]
