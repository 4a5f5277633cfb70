"""The command `muzero play`: an interactive game against an agent, or a display of one of its episodes."""

import math
import shutil
import time
from argparse import Namespace
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import torch

from muzero import rng
from muzero.agents import RESIGN, BaseAgent, SearchAgent
from muzero.arena import generate_rendered_episode, play_episodes, video
from muzero.build.agents import build_search_agent, is_external_agent, load_agent
from muzero.build.model_names import open_model
from muzero.cli import terminal
from muzero.cli.common import COLOURS, get_agent_options, get_ruleset, print_warning
from muzero.cli.files import create_output_file, find_unused_path, validate_output_path, write_new_file
from muzero.cli.play_game import play_game
from muzero.envs.go import BLACK, GoSettings, handicap
from muzero.envs.go.coordinates import COLOUR_NAMES, format_vertex, parse_vertex
from muzero.envs.go.counting import score_position
from muzero.envs.go.position import Position
from muzero.envs.go.sgf import GameRecord, format_result
from muzero.envs.gym import GymSettings
from muzero.errors import UserError
from muzero.imports import require_trusted_modules
from muzero.storage import write_text
from muzero.tasks.go.agent import GoAgent, get_training_env_config
from muzero.tasks.go.analyser import GoAnalyser

_HELP = "Type a move such as C3, or pass, undo, hint, resign or quit."
_GO_OPTIONS = {"colour", "size", "komi", "handicap", "rules", "sgf"}


def run_play(arguments: Namespace) -> None:
    """Play a game against an agent for two players, or show an episode of an agent for one."""
    torch.set_num_threads(1)
    model = None if is_external_agent(arguments.agent) else open_model(arguments.agent, arguments.imports)
    env_config = model.task.env_config if model else GoSettings()
    assert isinstance(env_config, GoSettings | GymSettings)
    _validate_options(arguments, env_config)
    require_trusted_modules([model.settings.env.module] if model else [], arguments.imports)
    agent_options = get_agent_options(arguments)
    agent = build_search_agent(model, agent_options) if model else load_agent(arguments.agent, agent_options)
    with closing(agent):
        if isinstance(env_config, GoSettings) or not isinstance(agent, SearchAgent):
            InteractiveGoGame(agent, arguments).run()
        elif env_config.players == 2:
            play_game(agent, COLOURS[arguments.colour or "black"], arguments.seed)
        else:
            _show_episode(agent, env_config, arguments)


def _validate_options(arguments: Namespace, env_config: GoSettings | GymSettings) -> None:
    """Raise a `UserError` if `arguments` sets an option that has no effect in the agent's environment."""
    if isinstance(env_config, GoSettings):
        supported_options = _GO_OPTIONS
    else:
        supported_options = {"colour" if env_config.players == 2 else "video"}
    for option in sorted({*_GO_OPTIONS, "video"} - supported_options):
        if getattr(arguments, option) is not None:
            raise UserError(f"--{option} is not for {arguments.agent}, which plays {env_config.title}.")


def _make_timestamped_path(stem: str, suffix: str) -> Path:
    return find_unused_path(Path(f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"), suffix)


class InteractiveGoGame:
    """A game of Go between the user and an agent in the terminal. It is saved as SGF after every move."""

    def __init__(self, agent: BaseAgent, arguments: Namespace) -> None:
        self._agent = agent
        self._agent_name = arguments.agent
        self._seed = arguments.seed
        self._analyser = GoAnalyser(agent) if isinstance(agent, GoAgent) else None
        self._user_colour = COLOURS[arguments.colour or "black"]
        if arguments.sgf:
            self._sgf_path = validate_output_path(arguments.sgf, "--sgf")
        else:
            self._sgf_path = _make_timestamped_path("game", ".sgf")
        training_env_config = get_training_env_config(agent)
        size = arguments.size or training_env_config.size
        komi = training_env_config.komi if arguments.komi is None else arguments.komi
        self._position = Position(size, komi, rules=get_ruleset(arguments))
        if arguments.handicap:
            self._position = self._position.with_handicap(handicap.choose_free_points(size, arguments.handicap))
        if self._analyser:
            self._analyser.check_board_size(size)
        if warning := agent.get_mismatch_warning(self._position.initial_env_config):
            print_warning(self._agent_name, warning)
        self._score = math.nan  # for Black. NaN until the game ends, and infinite after a resignation
        self._is_saved = False

    def run(self) -> None:
        """Play until the game ends or the user quits."""
        print(f"You are {COLOUR_NAMES[self._user_colour]}, with komi {self._position.komi:g}. {_HELP}")
        try:
            while math.isnan(self._score):
                if self._position.over:
                    self._score_game()
                elif self._position.to_play != self._user_colour:
                    self._play_agent_move()
                elif not self._handle_user_turn():
                    break
                if self._position.moves or self._is_saved:
                    self._save_sgf()
            if not math.isnan(self._score):
                print(f"{format_result(self._score)}. {self._describe_outcome()}")
        finally:
            if self._is_saved:
                print(f"The game is saved in {self._sgf_path}")

    def _describe_outcome(self) -> str:
        if not self._score:
            return "A draw."
        return "You win." if (self._score > 0) == (self._user_colour == BLACK) else "You lose."

    def _save_sgf(self) -> None:
        position = self._position
        player_names = ("You", self._agent_name) if self._user_colour == BLACK else (self._agent_name, "You")
        record = GameRecord(
            position.size, position.komi, position.moves, self._score, position.setup, position.rules.name
        )
        sgf_text = record.format_sgf(*player_names)
        if self._is_saved:
            write_text(self._sgf_path, sgf_text)
        else:
            self._sgf_path = write_new_file(self._sgf_path, sgf_text.encode())
            self._is_saved = True

    def _resign_game(self) -> None:
        """End the game as a loss for the player to move."""
        self._score = -math.inf if self._position.to_play == BLACK else math.inf

    def _score_game(self) -> None:
        position = self._position
        result = self._analyser.score_position(position) if self._analyser else score_position(position)
        dead_points = result.dead_points
        print(terminal.render_board(position, dead_points))
        print(f"Dead stones: {' '.join(format_vertex(point, position.size) for point in dead_points) or 'none'}.")
        self._score = result.score

    def _play_agent_move(self) -> None:
        position = self._position
        win_rate_text = ""
        if self._analyser:
            analysis = self._analyser.analyse_position(position)
            action = analysis.action
            if self._analyser.supports_position(position):
                win_rate_text = f" It gives you {1 - self._analyser.compute_win_rate(analysis.value):.0%} to win."
        else:
            rng_key = rng.derive_keys(self._seed, len(position.moves))
            action = int(self._agent.act(position.env, np.array([0]), rng_key).action[0])
        if action == RESIGN:
            self._resign_game()
            return
        self._position = position.play(action)
        print(f"{COLOUR_NAMES[position.to_play]} plays {format_vertex(action, position.size)}.{win_rate_text}")

    def _handle_user_turn(self) -> bool:
        """Read commands until one changes the game. Return False if the user quits instead."""
        print(terminal.render_board(self._position))
        while True:
            try:
                command = input("> ").strip().lower()
            except EOFError:
                command = "quit"
            try:
                match command:
                    case "quit" | "exit" | "q":
                        return False
                    case "help" | "?":
                        print(_HELP)
                        continue
                    case "hint":
                        self._show_hint()
                        continue
                    case "resign":
                        self._resign_game()
                    case "undo":
                        self._undo_user_move()
                    case _:
                        self._position = self._position.play(command.replace(" ", ""))
                return True
            except UserError as error:
                message = str(error)
                print(f"{message[0].upper()}{message[1:]} {_HELP}")

    def _undo_user_move(self) -> None:
        """Go back to the position before the user's last move."""
        position = self._position.undo()
        self._position = position if position.to_play == self._user_colour else position.undo()

    def _show_hint(self) -> None:
        if not self._analyser:
            raise UserError(f"{self._agent_name} gives no hints.")
        position = self._position
        candidates = self._analyser.analyse_position(position).candidates[:3]
        hint_points = [parse_vertex(candidate.move, position.size) for candidate in candidates]
        print(terminal.render_board(position, hint_points))
        for candidate in candidates:
            win_rate_text = ""
            if self._analyser.supports_position(position):
                win_rate_text = f"{self._analyser.compute_win_rate(candidate.value):5.0%}"
            print(f"{candidate.move:>5}{win_rate_text}  {' '.join(candidate.line[:8])}")


def _show_episode(agent: SearchAgent, env_config: GymSettings, arguments: Namespace) -> None:
    """Animate one episode in the terminal. With `--video`, or without a colour terminal, write a video instead."""
    rng_key = rng.derive_keys(arguments.seed, rng.SCORING)
    if render_error := video.get_render_error(env_config):
        raise UserError(f"no episode can be shown, since {render_error}.")
    if arguments.video:
        _record_episode(agent, env_config, rng_key, validate_output_path(arguments.video, "--video", ".mp4"))
    elif terminal.has_colour():
        _animate_episode(agent, env_config, rng_key)
    else:
        _record_episode(agent, env_config, rng_key, _make_timestamped_path("episode", ".mp4"))


def _record_episode(agent: SearchAgent, env_config: GymSettings, rng_key: np.ndarray, video_path: Path) -> None:
    with create_output_file(video_path) as output:
        score = play_episodes(agent, env_config, [0], rng_key, output.temporary_path)[0].score
    message = f"The return was {score:g}."
    if output.path.exists():
        message += f" The episode is in {output.path}"
    print(message)


def _animate_episode(agent: SearchAgent, env_config: GymSettings, rng_key: np.ndarray) -> None:
    print("\x1b[2J", end="")
    next_frame_time = time.monotonic()
    for env in generate_rendered_episode(agent, env_config, rng.derive_keys(rng_key, 0)):
        (episode,) = env.episodes
        columns, lines = shutil.get_terminal_size()
        time.sleep(max(0.0, next_frame_time - time.monotonic()))
        next_frame_time = time.monotonic() + 1 / video.get_frame_rate(episode.env)
        frame_text = terminal.render_image(video.render_frame(episode.env), columns, lines - 2)
        print(f"\x1b[H{frame_text}\nstep {env.move_number[0]}, return {episode.score:g}\x1b[K", flush=True)
