"""Count how often removing an agent's dead stones gives the recorded winner, in games that were scored."""

import argparse
import re
from pathlib import Path

import numpy as np
import torch

from muzero.build.agents import load_agent
from muzero.envs.go.rulesets import Ruleset
from muzero.records import ReadFailure, read_games
from muzero.tasks.go.agent import GoAgent
from muzero.tasks.go.analyser import GoAnalyser


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--agent", default="go9-muzero")
    parser.add_argument("--rules", default="tromp-taylor", help="for records that name none")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    agent = load_agent(arguments.agent)
    assert isinstance(agent, GoAgent)
    analyser = GoAnalyser(agent)
    scores = []
    for game in read_games(arguments.records):
        if isinstance(game, ReadFailure):
            continue
        result = game.record.result
        if re.fullmatch(r"[BW]\+[0-9.]+", result):
            position = game.record.get_position(rules=Ruleset.named(arguments.rules))
            recorded_score = float(result[2:]) * (1 if result[0] == "B" else -1)
            scores.append((recorded_score, analyser.score_position(position).score, position.score()))
    recorded_scores, agent_scores, raw_scores = np.reshape(scores, (-1, 3)).T
    print(
        f"The recorded winner in {(recorded_scores * agent_scores > 0).sum()} of {len(scores)} games, "
        f"and the recorded margin in {(recorded_scores == agent_scores).sum()}. "
        f"With no stones taken off, the winner in {(recorded_scores * raw_scores > 0).sum()}"
    )


if __name__ == "__main__":
    main()
