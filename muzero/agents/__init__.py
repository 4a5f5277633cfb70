"""Agents, which select actions. Self-play, matches and GTP all use the interface `BaseAgent.act`."""

from muzero.agents.base import RESIGN, AgentOutput, BaseAgent, RandomAgent
from muzero.agents.search import SearchAgent

__all__ = ["RESIGN", "AgentOutput", "BaseAgent", "RandomAgent", "SearchAgent"]
