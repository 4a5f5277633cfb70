"""`muzero play` for a two-player game other than Go, using the game's own text rendering and action names."""

from contextlib import closing

import numpy as np

from muzero import rng
from muzero.agents import SearchAgent
from muzero.arena.match import make_env_with_openings
from muzero.envs import FIRST_PLAYER, SINGLE_ENV, VectorEnv
from muzero.errors import UserError

_HELP = "Type a move's number or name, or hint, undo, resign or quit."


def play_game(agent: SearchAgent, user_player: int, seed: int) -> None:
    """Play one game in the terminal between `agent` and the user, who is FIRST_PLAYER or SECOND_PLAYER."""
    env_config = agent.training_env_config
    with closing(env_config.make_vector_env(1)) as env:
        if env.spec.action_space.factor_count > 1:
            raise UserError("a move in this game has several factors, and cannot be typed. Use `agent.attach`.")
    print(f"You move {'first' if user_player == FIRST_PLAYER else 'second'} in {env_config.title}.")
    print(_HELP)
    rng_key = rng.derive_keys(seed)
    with closing(make_env_with_openings(env_config, rng_key, 0)) as env:
        while not env.get_done_mask(SINGLE_ENV)[0]:
            if env.to_play[0] != user_player:
                action = _select_action(agent, env)
                print(f"The agent plays {env.format_action(0, action)}.")
                env.step(np.array([action]), SINGLE_ENV)
                continue
            user_input = _prompt_move(agent, env)
            if isinstance(user_input, int):
                env.step(np.array([user_input]), SINGLE_ENV)
            elif user_input == "undo":
                _undo_last_turn(env, user_player, rng_key)
            else:
                if user_input == "resign":
                    print("You lose.")
                return
        score_margin = env.get_scores(SINGLE_ENV)[0] * (1 if user_player == FIRST_PLAYER else -1)
        print(env.render_text(0))
        if score_margin > 0:
            print("You win.")
        elif score_margin < 0:
            print("You lose.")
        else:
            print("A draw.")


def _select_action(agent: SearchAgent, env: VectorEnv) -> int:
    return int(agent.act(env, SINGLE_ENV, rng.derive_keys(0)).action[0])


def _prompt_move(agent: SearchAgent, env: VectorEnv) -> int | str:
    """Read lines until one is a legal move or a command, and return the action index or the command."""
    _, legal_mask = env.get_observations(SINGLE_ENV)
    action_names = {action: env.format_action(0, action) for action in np.flatnonzero(legal_mask[0]).tolist()}
    actions_by_input = {str(action): action for action in action_names}
    actions_by_input |= {name.lower(): action for action, name in action_names.items()}
    move_list = ", ".join(
        name if name.lstrip("-").isdigit() else f"{action}: {name}" for action, name in action_names.items()
    )
    print(f"{env.render_text(0)}\nYour moves: {move_list}")
    while True:
        try:
            line = input("> ").strip().lower()
        except EOFError:
            return "quit"
        if line in actions_by_input:
            return actions_by_input[line]
        if line in ("undo", "resign", "quit", "exit", "q"):
            return line
        if line in ("help", "?"):
            print(_HELP)
        elif line == "hint":
            print(f"Try {action_names[_select_action(agent, env)]}.")
        else:
            print(f"That is not one of your moves: {move_list}")


def _undo_last_turn(env: VectorEnv, user_player: int, rng_key: np.ndarray) -> None:
    """Replay the game from `rng_key` up to, and excluding, the user's last move."""
    moves = env.get_move_history(0)
    last_index = max((index for index, (player, _) in enumerate(moves) if player == user_player), default=len(moves))
    env.reset(SINGLE_ENV, rng_key)
    for _, action in moves[:last_index]:
        env.step(np.array([action]), SINGLE_ENV)
