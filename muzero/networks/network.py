"""The MuZero network: the representation, dynamics and prediction functions, each supplied by a task or by a user.

A hidden state (latent) is [batch, channels, ...] in channels-last memory format. AlphaZero's network has no dynamics.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from muzero.networks.layers import Conv, ResidualTower
from muzero.networks.value_support import ValueSupport


class PredictionOutput(NamedTuple):
    """The output of the prediction function for a batch of hidden states, in fp32."""

    logits: Tensor  # [batch, actions]
    value: Tensor  # before `ValueSupport.decode_value`
    ownership: Tensor | None = None  # [batch, points], before the tanh


class RewardOutput(NamedTuple):
    """The output of a reward head for the transitions that led to a batch of hidden states."""

    reward: Tensor  # before `ValueSupport.decode_value`
    same_player_logit: Tensor | None  # [batch]: the logit that the same player moves again, if the task allows that


class Representation(nn.Module):
    """The base of representation functions, which map observations to hidden states."""

    dtype = torch.float32  # of the activations
    is_quantizable = False  # whether every layer of its network has an int8 kernel

    def get_latent_shape(self, observation_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of one hidden state, channels last, for one observation of `observation_shape`."""
        raise NotImplementedError

    def get_background(self) -> Tensor | None:
        """Return the static image that is subtracted from the frames, or None if there is none."""
        return None

    def remove_score_offset(self, observation: Tensor) -> Tensor:
        """Return `observation` for the same positions, with no points added to either player's score."""
        return observation


class RewardHead(nn.Module):
    """The base of modules that predict a transition's reward from the hidden state after it."""

    memory_size = 0  # the number of floats of recurrent state that a search node passes to its children
    is_cumulative = False  # whether it is trained on the sum of the rewards since the start of the unroll

    def forward(self, hidden_states: Tensor) -> RewardOutput:
        """Return the outputs for training, given the hidden states after each unroll step, [unroll * batch, ...]."""
        raise NotImplementedError

    def predict_reward(
        self, hidden_state: Tensor, memory: Tensor, value_support: ValueSupport
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """Return the decoded reward, [batch], any same-player logit, [batch], and the next memory, for search.

        `memory`, [batch, memory_size], is that of the parent node. It is zero at a root.
        """
        raise NotImplementedError


class ChanceStep(NamedTuple):
    """One transition from an afterstate, as it is trained."""

    afterstate: Tensor
    posterior_logits: Tensor  # [batch, codes]
    code: Tensor  # [batch, codes]: a one-hot sample, with the gradient of the posterior


class ChanceModel(nn.Module):
    """The base of models that represent the random outcome of an action as one of a set of learned codes."""

    def forward(self, afterstate: Tensor) -> Tensor:
        """Return the prior logits, [batch, codes], of the chance codes that may follow `afterstate`."""
        raise NotImplementedError

    def encode_transition(self, afterstate: Tensor, next_state: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        """Return the posterior logits, [batch, codes], of the chance code of a real transition.

        Args:
            afterstate: The output of the dynamics for the action that was played.
            next_state: The hidden state of the next real observation, or zero after the end of an episode.
            reward: [batch], the real reward.
            discount: [batch], the real discount.
        """
        raise NotImplementedError

    def sample_step(self, afterstate: Tensor, next_state: Tensor, reward: Tensor, discount: Tensor) -> ChanceStep:
        """Sample the code for a real transition, whose arguments are those of `encode_transition`."""
        raise NotImplementedError

    def add_chance_nodes(
        self, hidden_state: Tensor, action: Tensor, logits: Tensor, reward: Tensor, discount: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, reward and discount for search, with the codes' logits appended to the policy's.

        `action`, int64 [batch], is the action or chance code that led to `hidden_state`. `logits`, `reward` and
        `discount` are the heads' predictions for it.
        """
        raise NotImplementedError


class ActionFilter(nn.Module):
    """Learns from the played actions which ones search may consider in a state."""

    def mask_logits(self, hidden_state: Tensor, policy_logits: Tensor) -> Tensor:
        """Return `policy_logits`, [batch, actions], with -inf for the actions that are excluded in `hidden_state`."""
        raise NotImplementedError

    def compute_loss(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        """Return the loss, [batch], given the int64 `action`, [batch], that was played in `hidden_state`."""
        raise NotImplementedError


class Network(nn.Module):
    """The learned model, with the `initial_inference` and `recurrent_inference` of the MuZero paper.

    Args:
        representation: Maps observations to hidden states.
        prediction: Maps hidden states to a `PredictionOutput`.
        value_support: Decodes the outputs for values and rewards, and computes their losses.
        dynamics: Maps hidden states and actions to the next hidden states. None for AlphaZero.
        reward_head: Predicts rewards. Without one, the players alternate, and the value is trained to keep the final
            result after the end of a game.
        consistency_loss: Compares predicted hidden states with those of the real observations.
    """

    action_count = 0  # counting every combination of factors; set where a consistency loss needs it
    chance_outcome_count = 0  # the dynamics take chance outcomes as the action indices after the last action

    def __init__(
        self,
        representation: Representation,
        prediction: nn.Module,
        value_support: ValueSupport,
        dynamics: nn.Module | None = None,
        reward_head: RewardHead | None = None,
        consistency_loss: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.representation = representation
        self.prediction = prediction
        self.value_support = value_support
        self.dynamics = dynamics
        self.reward_head = reward_head
        self.consistency_loss = consistency_loss
        self.custom_loss: nn.Module | None = None
        self.chance: ChanceModel | None = None
        self.action_filter: ActionFilter | None = None
        self.to(memory_format=torch.channels_last)

    def add_chance_model(self, chance_model: ChanceModel, outcome_count: int) -> None:
        """Make the model stochastic, with a `chance_model` over `outcome_count` codes."""
        self.chance = chance_model.to(memory_format=torch.channels_last)
        self.chance_outcome_count = outcome_count

    def initial_inference(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the hidden state, the policy logits, [batch, actions], and the value, [batch], of `observation`."""
        hidden_state = self.representation(observation)
        return hidden_state, *self.predict_policy_value(hidden_state)

    def recurrent_inference(self, hidden_state: Tensor, action: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """Apply the dynamics and prediction functions, for one step of a search.

        Args:
            hidden_state: [batch, channels, ...], that of the parent node.
            action: int64 [batch], an action or a chance outcome.
            memory: [batch, memory_size], the reward head's recurrent state at the parent node.

        Returns:
            The next hidden state, the next memory, the policy logits and the value. Then follow the reward, if the
            network predicts it, and the discount, if it predicts that too. Value, reward and discount are [batch].
        """
        hidden_state = self.apply_dynamics(hidden_state, action)
        if self.reward_head is None:
            return hidden_state, memory, *self.predict_policy_value(hidden_state)
        reward, same_player_logit, memory = self.reward_head.predict_reward(hidden_state, memory, self.value_support)
        logits, value = self.predict_policy_value(hidden_state)
        # tanh(logit / 2) is the expected sign: +1 if the same player moves again, and -1 if the other does.
        discount = None if same_player_logit is None else (same_player_logit / 2).tanh()
        if self.chance is not None:
            logits, reward, discount = self.chance.add_chance_nodes(hidden_state, action, logits, reward, discount)
        if discount is None:
            return hidden_state, memory, logits, value, reward
        return hidden_state, memory, logits, value, reward, discount

    def predict_policy_value(self, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the policy logits, [batch, actions], after any action filter, and the decoded value, [batch]."""
        output: PredictionOutput = self.prediction(hidden_state)
        logits = output.logits
        if self.action_filter is not None:
            logits = self.action_filter.mask_logits(hidden_state, logits)
        return logits, self.value_support.decode_value(output.value)

    def apply_dynamics(self, hidden_state: Tensor, action: Tensor) -> Tensor:
        """Return the hidden state after `action`: int64 [batch], or one-hot chance codes, [batch, codes]."""
        assert self.dynamics is not None
        return self.dynamics(hidden_state, action)

    def get_trunk_modules(self) -> list[nn.Module]:
        """Return the modules that may run in bf16 during inference. The heads' output layers never do."""
        return [module for module in self.modules() if isinstance(module, ResidualTower | Conv | nn.Embedding)]
