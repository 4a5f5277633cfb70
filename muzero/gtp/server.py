"""A GTP 2 engine that plays with any agent, with the extensions of KGS, Leela Zero and KataGo."""

import inspect
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TextIO

import numpy as np

from muzero import __version__, rng
from muzero.agents import RESIGN, BaseAgent
from muzero.agents.search import TreeSearchAgent
from muzero.envs.go import EMPTY, handicap
from muzero.envs.go.coordinates import format_vertex
from muzero.envs.go.counting import ScoringResult, find_chains, score_position
from muzero.envs.go.position import Position
from muzero.envs.go.rulesets import Ruleset
from muzero.envs.go.sgf import format_result
from muzero.errors import MuZeroError, UserError
from muzero.gtp import parsing, rulesets
from muzero.gtp.analysis import AnalysisRequest
from muzero.gtp.clock import TIME_CONTROLS, GameClock, parse_time_control
from muzero.gtp.parameters import SearchLimits, format_parameter
from muzero.gtp.parsing import GtpCommandError
from muzero.records import read_file
from muzero.storage import expand_user_path
from muzero.tasks.go.agent import GoAgent, get_training_env_config
from muzero.tasks.go.analyser import Analysis, GoAnalyser


@dataclass
class GtpSession:
    """The state that commands modify. A command replaces whole fields, and only once it can no longer fail."""

    position: Position
    time_control: GameClock | None = None
    clocks: dict[int, GameClock] = field(default_factory=dict)  # by colour, once they differ from the time control
    generated_move_count: int = 0
    limits: SearchLimits = field(default_factory=SearchLimits)


@dataclass(frozen=True)
class GtpOptions:
    """The engine's options, from the command line of `muzero gtp`."""

    seed: int = 0
    simulations: int | None = None  # the maximum for a move under a time control; None for as many as time allows
    resign_threshold: float = 0.0  # the engine resigns below this win rate
    name: str = "muzero"  # the response to `name`
    rules: Ruleset = Ruleset()


class GtpServer:
    """Executes GTP commands with `agent`.

    `warn` is called with a message when the agent plays under rules that it was not trained for, and when the komi of
    a loaded record is discarded.
    """

    def __init__(
        self, agent: BaseAgent, options: GtpOptions = GtpOptions(), warn: Callable[[str], object] = lambda message: None
    ) -> None:
        self._agent = agent
        self._options = options
        self._warn = warn
        self._analyser = GoAnalyser(agent) if isinstance(agent, GoAgent) else None
        env_config = get_training_env_config(agent)
        position = Position(env_config.size, env_config.komi, rules=options.rules)
        self.session = GtpSession(position, limits=SearchLimits(options.simulations))
        self._default_simulations = agent.num_simulations if isinstance(agent, TreeSearchAgent) else None
        self._mismatch_warning: str | None = None
        self._commands = self._build_command_table()
        # A short search loads the kernels before any clock runs.
        if self._analyser:
            self._analyser.analyse_position(self._position, 8)
        elif isinstance(agent, TreeSearchAgent):
            agent.should_stop = lambda: True
            agent.act(self._position.env, np.array([0]), rng.derive_keys(0))

    def _build_command_table(self) -> dict[str, Callable[..., str | None]]:
        """Return the handler of each command. A handler takes the command's arguments, and returns its response."""
        commands: dict[str, Callable[..., str | None]] = {
            "protocol_version": lambda: "2",
            "name": lambda: " ".join(self._options.name.split()),
            "version": lambda: __version__,
            "known_command": lambda name: str(name in self._commands).lower(),
            "list_commands": lambda: "\n".join(self._commands),
            "quit": lambda: None,
            "boardsize": self._set_board_size,
            "clear_board": lambda: self._clear_board(self._position.size),
            "komi": self._set_komi,
            "fixed_handicap": partial(self._place_handicap, handicap.get_fixed_points),
            "place_free_handicap": partial(self._place_handicap, handicap.choose_free_points),
            "set_free_handicap": self._set_handicap,
            "play": self._play_move,
            "undo": lambda: self._update_position("cannot undo", Position.undo),
            "genmove": partial(self._handle_genmove, False),
            "loadsgf": self._load_sgf,
            "showboard": lambda: f"\n{self._position}",
            "final_score": lambda: format_result(self._score_position().score),
            "final_status_list": self._list_final_status,
            "time_settings": partial(self._set_time_control, "canadian"),
            "kgs-time_settings": self._set_time_control,
            "kata-time_settings": self._set_time_control,
            "kata-list_time_settings": lambda: " ".join(TIME_CONTROLS),
            "time_left": self._set_time_left,
            "kgs-genmove_cleanup": partial(self._handle_genmove, True),
            "kgs-rules": lambda name: self._set_rules(rulesets.parse_kgs_rules(name)),
            "kata-set-rules": lambda *words: self._set_rules(rulesets.parse_rules(" ".join(words))),
            "kata-set-rule": self._set_rule,
            "kata-get-rules": lambda: rulesets.format_rules(self._position.rules),
            "kata-list-params": lambda: " ".join(self._get_parameters()),
            "kata-get-param": lambda name: format_parameter(self._get_parameters(), name),
            "kata-get-params": lambda: json.dumps(self._get_parameters()),
            "kata-set-param": lambda name, value: self._set_parameters({name: value}),
            "kata-set-params": lambda *words: self._set_parameters(parsing.parse_json_object(" ".join(words))),
            "get_komi": lambda: f"{self._position.komi:g}",
            "stop": lambda: None,  # any line ends an analysis
            "clear_cache": lambda: None,  # nothing is kept between searches
        }
        if self._analyser:
            for dialect in "lz", "kata":
                commands[f"{dialect}-analyze"] = partial(self._handle_analyze, dialect == "kata")
                commands[f"{dialect}-genmove_analyze"] = partial(self._handle_genmove_analyze, dialect == "kata")
        return commands

    @property
    def _position(self) -> Position:
        return self.session.position

    def serve(self, lines: Iterable[str], output: TextIO) -> None:
        """Execute `lines` until `quit` or their end, write the responses to `output`, and then close the agent."""
        self._input_queue = parsing.InputQueue(lines)
        self._output = output
        try:
            for line in self._input_queue:
                command = parsing.parse_line(line)
                if not command:
                    continue
                self._command_id, words = command
                self._is_streaming = False  # a streaming response has already written its "=" line
                try:
                    if len(line) > parsing.MAX_LINE_LENGTH:
                        raise GtpCommandError("line too long")
                    result = self._execute_command(*words) or ""
                    response = result if self._is_streaming else f"={self._command_id} {result}\n"
                except (GtpCommandError, MuZeroError) as error:
                    message = " ".join(str(error).split())
                    response = "" if self._is_streaming else f"?{self._command_id} {message}\n"
                print(response, file=output, flush=True)
                if words == ["quit"] and response.startswith("="):
                    return
        finally:
            self._agent.close()

    def _execute_command(self, name: str = "", *arguments: str) -> str | None:
        handler = self._commands.get(name)
        if not handler:
            raise GtpCommandError("unknown command")
        try:
            inspect.signature(handler).bind(*arguments)
        except TypeError as error:
            raise GtpCommandError("syntax error") from error
        return handler(*arguments)

    def _update_position(self, error_message: str, transform: Callable[[Position], Position]) -> None:
        """Apply `transform` to the position. If it raises a `UserError`, the command fails with `error_message`."""
        try:
            self.session.position = transform(self._position)
        except UserError as error:
            raise GtpCommandError(error_message) from error

    def _start_game(self, position: Position) -> None:
        if self._analyser and position.size != self._position.size:
            self._analyser.check_board_size(position.size)
        self.session.position = position
        self.session.clocks = {}

    def _clear_board(self, size: int) -> None:
        self._start_game(Position(size, self._position.komi, rules=self._position.rules))

    def _set_komi(self, komi: str) -> None:
        self._update_position("unacceptable komi", partial(replace, komi=parsing.parse_float(komi)))

    def _set_rule(self, key: str, value: str) -> None:
        self._set_rules(rulesets.replace_rule(self._position.rules, key, value))

    def _set_rules(self, rules: Ruleset) -> None:
        self._update_position("the game so far breaks those rules", partial(replace, rules=rules))

    def _set_board_size(self, size: str) -> None:
        try:
            self._clear_board(parsing.parse_integer(size))
        except UserError as error:
            raise GtpCommandError("unacceptable size") from error

    def _play_move(self, colour: str, vertex: str) -> None:
        player = parsing.parse_colour(colour)
        action = parsing.parse_vertex(vertex, self._position.size)
        self._update_position("illegal move", lambda position: position.with_turn(player).play(action))

    def _place_handicap(self, get_points: Callable[[int, int], list[int]], count: str) -> str:
        size = self._position.size
        try:
            vertices = [format_vertex(point, size) for point in get_points(size, parsing.parse_integer(count))]
        except UserError as error:
            raise GtpCommandError("invalid number of stones") from error
        self._set_handicap(*vertices)
        return " ".join(vertices)

    def _set_handicap(self, *vertices: str) -> None:
        size = self._position.size
        points = {parsing.parse_vertex(vertex, size) for vertex in vertices}
        if self._position.board.any():
            raise GtpCommandError("board not empty")
        has_duplicates = len(points) != len(vertices)
        has_pass = size**2 in points
        if has_duplicates or has_pass or not 2 <= len(points) < size**2:
            raise GtpCommandError("bad vertex list")
        self.session.position = self._position.with_handicap(sorted(points))

    def _load_sgf(self, path: str, move_number: str | None = None) -> None:
        """Load the position before `move_number`, which counts from 1, or by default the final position."""
        move_count = None if move_number is None else max(0, parsing.parse_integer(move_number) - 1)
        try:
            record = read_file(expand_user_path(path)).parse_record()
            self._start_game(record.get_position(move_count, self._position.komi, self._position.rules))
        except (UserError, OSError) as error:
            raise GtpCommandError(f"cannot load file: {error}") from error
        if record.komi_conflict:
            self._warn(f"keeps komi {self._position.komi:g}, since the record's {record.komi_conflict}")

    def _score_position(self) -> ScoringResult:
        return self._analyser.score_position(self._position) if self._analyser else score_position(self._position)

    def _list_final_status(self, status: str) -> str:
        """Return the chains that have `status`, one on each line. Stones in seki are also listed as alive."""
        if status.lower() not in ("alive", "dead", "seki"):
            raise GtpCommandError("syntax error")
        board = self._position.board
        scoring_result = self._score_position()
        alive_chains = [chain for chain in find_chains(board) if chain not in scoring_result.dead_chains]
        chains = {"alive": alive_chains, "dead": scoring_result.dead_chains, "seki": scoring_result.seki_chains}[
            status.lower()
        ]
        return "\n".join(" ".join(format_vertex(point, len(board)) for point in chain) for chain in chains)

    def _set_time_control(self, *words: str) -> None:
        self.session.time_control = parse_time_control(words)
        self.session.clocks = {}

    def _get_parameters(self) -> dict[str, float]:
        return self.session.limits.get_parameters(self._default_simulations)

    def _set_parameters(self, parameters: Mapping[str, str]) -> None:
        limits = self.session.limits
        for name, text in parameters.items():
            limits = limits.with_parameter(name, text)
        if limits != self.session.limits and not isinstance(self._agent, TreeSearchAgent):
            raise GtpCommandError(f"cannot set {', '.join(parameters)}: this agent has no search to limit")
        self.session.limits = limits

    def _set_time_left(self, colour: str, seconds: str, stones: str) -> None:
        player = parsing.parse_colour(colour)
        seconds_left = max(0.0, min(2**31, parsing.parse_float(seconds)))
        stones_left = parsing.parse_integer(stones)
        if self.session.time_control or seconds_left:  # some clients send zeros in a game without a clock
            clock = self.session.time_control or GameClock(0)
            self.session.clocks[player] = clock.with_time_left(seconds_left, stones_left)

    def _warn_on_mismatch(self, position: Position) -> None:
        """Warn if the agent was not trained for the rules of `position`, unless the last move gave the same warning."""
        warning = self._agent.get_mismatch_warning(position.initial_env_config)
        if warning and warning != self._mismatch_warning:
            self._warn(warning)
        self._mismatch_warning = warning

    def _handle_genmove(self, capture_dead_stones: bool, colour: str) -> str:
        return self._generate_move(self._position.with_turn(parsing.parse_colour(colour)), None, capture_dead_stones)

    def _generate_move(
        self, position: Position, request: AnalysisRequest | None = None, capture_dead_stones: bool = False
    ) -> str:
        """Play the agent's move in `position`, and return its vertex or `resign`. A `request` streams the analysis."""
        start_time = time.perf_counter()
        session = self.session
        colour = position.to_play
        clock = session.clocks.get(colour, session.time_control)
        clock_seconds = clock.compute_move_budget(int((position.board == EMPTY).sum())) if clock else None
        time_limits = [limit for limit in (clock_seconds, session.limits.max_seconds) if limit is not None]
        max_seconds = min(time_limits, default=None)
        self._warn_on_mismatch(position)
        if self._analyser:
            action = self._select_analyser_action(position, max_seconds, request, capture_dead_stones)
        else:
            action = self._select_agent_action(position, max_seconds, start_time)
        if action != RESIGN:
            session.position = position.play(action)
        session.generated_move_count += 1
        if clock:
            session.clocks[colour] = clock.charge_move(time.perf_counter() - start_time)
        return "resign" if action == RESIGN else format_vertex(action, position.size)

    def _select_analyser_action(
        self, position: Position, max_seconds: float | None, request: AnalysisRequest | None, capture_dead_stones: bool
    ) -> int:
        """Return the best action of an analysis, or `RESIGN`."""
        assert self._analyser
        allowed_actions = request.allowed_actions if request else None
        on_progress = self._start_streaming(request, lambda: False) if request else None
        simulations = self.session.limits.simulations
        if simulations and simulations != self._options.simulations:  # clients send huge numbers for no limit
            simulations = min(simulations, self._analyser.compute_max_simulations(position))
        analysis = self._analyser.analyse_position(
            position, simulations, max_seconds, allowed_actions, on_progress, capture_dead_stones=capture_dead_stones
        )
        if request:
            self._write_report(request, analysis)
        # The value is unreliable under other rules than in training, and too pessimistic early in a handicap game.
        is_value_reliable = not self._mismatch_warning and len(position.moves) >= position.size**2 // 3
        if is_value_reliable and self._analyser.compute_win_rate(analysis.value) < self._options.resign_threshold:
            return RESIGN
        return analysis.action

    def _select_agent_action(self, position: Position, max_seconds: float | None, start_time: float) -> int:
        """Return the action of an agent that has no analyser. `max_seconds` counts from `start_time`."""
        rng_key = rng.derive_keys(self._options.seed, self.session.generated_move_count + 1)
        if isinstance(self._agent, TreeSearchAgent) and self._default_simulations:
            # The search caps this at the number of simulations that it was built for.
            self._agent.num_simulations = self.session.limits.simulations or self._default_simulations
        if max_seconds is None:
            self._agent.should_stop = None
        else:
            self._agent.should_stop = lambda: time.perf_counter() - start_time > max_seconds
        return int(self._agent.act(position.env, np.array([0]), rng_key).action[0])

    def _parse_analysis_request(self, is_katago: bool, words: Sequence[str]) -> AnalysisRequest:
        assert self._analyser
        request = AnalysisRequest.parse(self._position, words, is_katago)
        self._analyser.require_supported_position(request.position)
        return request

    def _handle_genmove_analyze(self, is_katago: bool, *words: str) -> str:
        request = self._parse_analysis_request(is_katago, words)
        return f"play {self._generate_move(request.position, request)}\n"

    def _handle_analyze(self, is_katago: bool, *words: str) -> None:
        """Stream reports until the next input line. Once the tree reaches its memory limit, the last one repeats."""
        assert self._analyser
        request = self._parse_analysis_request(is_katago, words)
        on_progress = self._start_streaming(request, self._input_queue.has_pending_line)
        analysis = self._analyser.analyse_position(
            request.position, None, None, request.allowed_actions, on_progress, ponder=True
        )
        while not on_progress(lambda: analysis):
            time.sleep(0.01)
        self._write_report(request, analysis)

    def _start_streaming(
        self, request: AnalysisRequest, should_stop: Callable[[], bool]
    ) -> Callable[[Callable[[], Analysis]], bool]:
        """Begin a streaming response, and return the progress callback for `GoAnalyser.analyse_position`.

        The callback writes a report whenever the request's interval has elapsed, and returns `should_stop()`.
        """
        print(f"={self._command_id} ", file=self._output, flush=True)
        self._is_streaming = True
        next_report_time = time.perf_counter() + request.interval_seconds

        def on_progress(get_analysis: Callable[[], Analysis]) -> bool:
            nonlocal next_report_time
            if time.perf_counter() >= next_report_time:
                self._write_report(request, get_analysis())
                next_report_time = time.perf_counter() + request.interval_seconds
            return should_stop()

        return on_progress

    def _write_report(self, request: AnalysisRequest, analysis: Analysis) -> None:
        assert self._analyser
        print(request.format_report(analysis, self._analyser.compute_win_rate), file=self._output, flush=True)
