"""The data sources that fill the replay buffer: self-play, offline data and Reanalyse."""

from muzero.sources.actor import Actor
from muzero.sources.data_source import DataSource, Iteration, IterationStats
from muzero.sources.metrics import MetricAccumulator
from muzero.sources.offline import DataSettings, OfflineDataSource
from muzero.sources.reanalyse import Reanalyser, ReanalyseSettings
from muzero.sources.selfplay import SelfPlaySource
from muzero.sources.settings import SelfPlaySettings

__all__ = [
    "Actor",
    "DataSettings",
    "DataSource",
    "Iteration",
    "IterationStats",
    "MetricAccumulator",
    "OfflineDataSource",
    "ReanalyseSettings",
    "Reanalyser",
    "SelfPlaySettings",
    "SelfPlaySource",
]
