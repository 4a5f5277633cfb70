"""Batched Monte Carlo tree search (MCTS) over any planning model."""

from muzero.search.interface import InferenceOutput, PlanningModel, SearchResult, SearchRoots, SearchSettings
from muzero.search.sampled import SampledSearch
from muzero.search.search import Search

__all__ = [
    "InferenceOutput",
    "PlanningModel",
    "SampledSearch",
    "Search",
    "SearchResult",
    "SearchRoots",
    "SearchSettings",
]
