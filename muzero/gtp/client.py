"""External GTP engines as agents, with one subprocess for each game."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from muzero import hardware
from muzero.agents import RESIGN, AgentOutput, BaseAgent
from muzero.envs import VectorEnv
from muzero.envs.go import Go, as_go
from muzero.envs.go.coordinates import COLOUR_LETTERS, format_vertex, parse_vertex
from muzero.errors import UserError

# Without --capture-all-dead, GNU Go leaves dead stones on the board, and area scoring can give the wrong winner.
GNUGO_OPTIONS = "--mode gtp --chinese-rules --positional-superko --capture-all-dead --never-resign --level 10"
GNUGO_MISSING_MESSAGE = "GNU Go is not installed. Get it with `sudo apt-get install gnugo` or `brew install gnu-go`."


class GtpClient:
    """The connection to a GTP engine, which it starts as a subprocess with `command_line`.

    If `quiet`, the engine's stderr is captured, and its last line is shown only when a command fails.
    """

    def __init__(self, command_line: Sequence[str], quiet: bool = False) -> None:
        self._stderr_file = tempfile.TemporaryFile("w+", errors="replace") if quiet else None  # noqa: SIM115
        self.name = command_line[0]
        self.moves: list[tuple[int, int]] = []  # the colours and actions on its board, with any setup stones first
        self.size_and_komi: tuple[int, float] | None = None  # as last sent
        try:
            self._process = subprocess.Popen(
                command_line,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_file,
                text=True,
                errors="replace",
                start_new_session=True,  # so that Ctrl-C reaches only this process
            )
        except OSError as error:
            raise UserError(f"cannot start the engine '{self.name}': {error.strerror}.") from error

    def send_command(self, command: str) -> str:
        """Send `command`, and return the response without its `=`. Raise a `UserError` on a failure or an exit."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        with contextlib.suppress(BrokenPipeError):  # reported below, as a missing response
            print(command, file=stdin, flush=True)
        response = next((line for line in stdout if line.strip()), "")
        if not response.startswith("="):
            failure = f"answered '{response.strip()}' to" if response else "exited without answering"
            raise UserError(f"the engine '{self.name}' {failure} '{command}'. {self._read_stderr_tail()}".strip())
        while line := stdout.readline().strip():
            response += line + "\n"
        return response[1:].strip()

    def _read_stderr_tail(self) -> str:
        if not self._stderr_file:
            return ""
        self._stderr_file.seek(0)
        return self._stderr_file.read().strip().rpartition("\n")[2].strip()

    def kill(self) -> None:
        """Kill the engine, which also unblocks a `send_command` in another thread."""
        self._process.kill()

    def close(self) -> None:
        """Send `quit`, and kill the engine if it has not exited within two seconds."""
        with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate("quit\n", timeout=2)
        self.kill()
        self._process.wait()
        if self._stderr_file:
            self._stderr_file.close()


class GtpAgent(BaseAgent):
    """Plays with an external GTP engine. The engines of different games run in parallel, one on each core.

    Args:
        make_command_line: Returns the engine's command line for a game's seed.
        max_envs: The maximum number of concurrent games, and so of subprocesses.
        quiet: Whether to capture the engines' stderr.
    """

    def __init__(
        self, make_command_line: Callable[[int], Sequence[str]], max_envs: int = 4, quiet: bool = False
    ) -> None:
        self.max_envs = max_envs
        self._make_command_line = make_command_line
        self._quiet = quiet
        self._clients: dict[int, GtpClient] = {}  # by environment index

    def act(self, env: VectorEnv, env_indices: np.ndarray, rng_keys: np.ndarray) -> AgentOutput:
        with ThreadPoolExecutor(hardware.get_core_count()) as pool:
            try:
                actions = pool.map(partial(self._generate_move, as_go(env)), env_indices, rng_keys)
                return AgentOutput(np.array(list(actions)))
            except BaseException:  # including Ctrl-C: the pool's shutdown waits for engines that may never respond
                for client in list(self._clients.values()):
                    client.kill()
                raise

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def _generate_move(self, env: Go, env_index: int, rng_key: np.uint64) -> int:
        client = self._clients.get(env_index)
        if client is None:
            seed = int(rng_key) % (2**31 - 1) + 1
            client = self._clients[env_index] = GtpClient(self._make_command_line(seed), self._quiet)
        _synchronize_position(client, env, env_index)
        colour = int(env.to_play[env_index])
        response = client.send_command(f"genmove {COLOUR_LETTERS[colour]}")
        if response.lower() == "resign":
            return RESIGN
        with contextlib.suppress(ValueError):
            action = parse_vertex(response, env.settings.size)
            _, legal_action_mask = env.get_observations(np.array([env_index]))
            if legal_action_mask[0, action]:
                client.moves.append((colour, action))
                return action
        raise UserError(
            f"the engine '{client.name}' played '{response}', which is illegal here (positional superko, no suicide)."
        )


def _synchronize_position(client: GtpClient, env: Go, env_index: int) -> None:
    """Send the moves of game `env_index` that `client` lacks, after a reset if its position is not an earlier one."""
    size, komi = env.settings.size, env.settings.komi
    setup_stones = [(int(env.setup[point]), int(point)) for point in np.flatnonzero(env.setup)]
    moves = setup_stones + env.get_move_history(env_index)
    if client.size_and_komi != (size, komi) or client.moves != moves[: len(client.moves)]:
        client.size_and_komi = size, komi
        client.moves = []
        client.send_command(f"boardsize {size}")
        client.send_command(f"komi {komi}")
        client.send_command("clear_board")
    for colour, action in moves[len(client.moves) :]:
        client.send_command(f"play {COLOUR_LETTERS[colour]} {format_vertex(action, size)}")
    client.moves = moves


def find_gnugo() -> str | None:
    """Return the path of GNU Go, if it is installed. Debian puts it in /usr/games, which is often not on PATH."""
    return shutil.which("gnugo", path=os.pathsep.join([*os.get_exec_path(), "/usr/games"]))


def create_gnugo_agent() -> GtpAgent:
    """Return GNU Go at level 10 as an agent, under area scoring and positional superko."""
    executable = find_gnugo()
    if executable is None:
        raise UserError(GNUGO_MISSING_MESSAGE)
    return GtpAgent(lambda seed: [executable, *GNUGO_OPTIONS.split(), "--seed", str(seed)], max_envs=50)
