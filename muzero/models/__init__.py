"""The implementations of `PlanningModel`: a learned model, the rules of an environment, and a user's model."""

from muzero.models.learned import LearnedModel
from muzero.models.rules import RulesModel

__all__ = ["LearnedModel", "RulesModel"]
