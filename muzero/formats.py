"""The stored formats. This is the only module that compares format versions.

A run keeps the format with which it began, so that its networks keep their function and it resumes as it trained.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from muzero.errors import UserError

FORMAT_VERSION = 3
FIRST_FORMAT_VERSION = 1  # its configs have no `format` key

Arrays = dict[str, np.ndarray]
Json = dict[str, Any]  # as stored, before any validation


@dataclass(frozen=True)
class FormatFeatures:
    """The behaviour that depends on the format of a run, as explicit settings."""

    uses_task_defaults: bool  # otherwise, keys that a stored config omits have the schema's defaults
    has_typed_observations: bool  # otherwise, they are one flat float32 input, normalised as a whole, and unchecked
    has_variable_turns: bool  # otherwise, two players strictly alternate, and a single player's `to_play` is ignored
    has_contrastive_consistency_loss: bool  # otherwise, that loss is SimSiam's
    has_screen_encoders: bool  # otherwise, Atari uses the general encoder, and `network.cosines` is allowed


def get_format_features(version: int) -> FormatFeatures:
    """Return the behaviour of a run that began with format `version`."""
    return FormatFeatures(
        uses_task_defaults=version >= 2,
        has_typed_observations=version >= 2,
        has_variable_turns=version >= 2,
        has_contrastive_consistency_loss=version >= 3,
        has_screen_encoders=version >= 3,
    )


def is_earlier_format(version: int, other_version: int) -> bool:
    """Return whether a config of format `version` was written before one of `other_version`."""
    return version < other_version


def require_readable_format(path: Path, version: int) -> None:
    """Raise `UserError` if the file at `path`, of format `version`, comes from a later release."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this version of muzero reads up to {FORMAT_VERSION}. Upgrade muzero."
        )


# The stored name of each module attribute whose name in code differs, by its class and that name.
_STORED_WEIGHT_NAMES = {
    ("ChanceEncoder", "code_logits"): "guess",
    ("ChanceEncoder", "encoder_features"): "seen",
    ("ChanceEncoder", "prior_features"): "before",
    ("ChanceEncoder", "prior_logits"): "odds",
    ("CustomModuleAdapter", "user_module"): "own",
    ("DenseDynamics", "action_bias"): "biases",
    ("DenseDynamics", "remaining_blocks"): "rest",
    ("GoPrediction", "global_output"): "board",
    ("GoPrediction", "point_output"): "points",
    ("HeadFeatures", "bottleneck"): "squeeze",
    ("LatentNormRescale", "exponent"): "power",
    ("Learner", "ema_network"): "average",
    ("MultiInputEncoder", "bias_projection"): "join",
    ("MultiInputEncoder", "encoder_modules"): "inputs",
    ("Network", "consistency_loss"): "projector",
    ("Network", "reward_head"): "edge",
    ("Network", "value_support"): "scale",
    ("ObservationEncoder", "preprocessor"): "standardise",
    ("ResidualDynamics", "action_embedding"): "actions",
    ("ResidualDynamics", "norm_rescale"): "keep_size",
    ("RowBlock", "summary_projection"): "spread",
    ("RowDynamics", "action_projection"): "tell",
    ("RowDynamics", "norm_rescale"): "keep_size",
    ("RowDynamics", "selected_row_embedding"): "mark",
    ("RowEncoder", "position_embedding"): "places",
    ("SparsePatchEncoder", "latent_projection"): "join",
    ("StepRewardHead", "same_player_logit"): "again",
}

# The stored name of each field whose name in code differs.
SPEC_FIELD_NAMES = {"max_abs_return": "bound", "num_ownership_points": "owned", "terminal_reward_only": "result_only"}
POSITION_DATASET_FIELD_NAMES = {"game_offsets": "starts", "ownership": "owners", "position_indices": "picks"}
ITERATION_STATS_FIELD_NAMES = {"max_abs_target": "peak", "metrics": "tally", "selfplay_step_count": "moves"}
NODE_FIELD_NAMES = {
    "best_unvisited_action": "fresh",
    "next_sibling": "sibling",
    "unvisited_prior_mass": "fresh_mass",
    "virtual_visits": "pending",
}
REPLAY_COLUMN_NAMES = {"trace_cut_weight": "doubt"}


def get_stored_weight_name(module: object, name: str) -> str:
    """Return the name under which files hold the weight with the dotted `name` in the torch module `module`."""
    stored_parts = []
    for attribute in name.split("."):
        keys = [(base.__name__, attribute) for base in type(module).__mro__ if base.__module__.startswith("muzero.")]
        stored_parts.append(next(filter(None, map(_STORED_WEIGHT_NAMES.get, keys)), attribute))
        module = getattr(module, attribute, None)
    return ".".join(stored_parts)


def rename_to_stored[T](fields: Mapping[str, T], stored_names: Mapping[str, str]) -> dict[str, T]:
    """Return `fields` under their stored names. `stored_names` is one of this module's tables."""
    return {stored_names.get(name, name): value for name, value in fields.items()}


def rename_from_stored[T](fields: Mapping[str, T], stored_names: Mapping[str, str]) -> dict[str, T]:
    """Return stored `fields` under their names in code. This is the inverse of `rename_to_stored`."""
    return rename_to_stored(fields, {stored_name: name for name, stored_name in stored_names.items()})


_NETWORK_PREFIX_PATTERN = r"(weights/network\.|weights/average\.|weights/gate\.best\.|optimizer/|)"
_FORMAT_1_RENAMES = {  # in format 1, these parts belonged to the network itself
    "features": "prediction.features",
    "policy": "prediction.policy",
    "value": "prediction.value",
    "heads": "prediction",
    "reward_features": "edge.features",
    "reward_output": "edge.output",
    "lstm": "edge.lstm",
}


def migrate_weights(arrays: Arrays, header: Json) -> Arrays:
    """Convert the arrays of a model file or a checkpoint's learner from the format in `header` to the current one."""
    for migrate in (_migrate_to_format_2, _migrate_to_format_3)[header["format_version"] - 1 :]:
        arrays = migrate(arrays)
    return arrays


def _migrate_to_format_3(arrays: Arrays) -> Arrays:
    """Add the exponent 0, which disables norm rescaling: the generic dynamics did not yet rescale hidden states."""
    matches = (re.fullmatch(rf"{_NETWORK_PREFIX_PATTERN}dynamics\.(actions\.weight|mark)", name) for name in arrays)
    return arrays | {f"{match[1]}dynamics.keep_size.power": np.zeros((), np.float32) for match in matches if match}


def _migrate_to_format_2(arrays: Arrays) -> Arrays:
    """Move the heads' weights to their submodules, and add a value unit of 1."""
    migrated = {}
    for name, array in arrays.items():
        if match := re.fullmatch(rf"{_NETWORK_PREFIX_PATTERN}({'|'.join(_FORMAT_1_RENAMES)})(\..*)", name):
            name = match[1] + _FORMAT_1_RENAMES[match[2]] + match[3]
            if match[1] != "optimizer/":  # format 1 had a categorical support without a value unit
                migrated[f"{match[1]}scale.unit"] = np.ones((), np.float32)
        migrated[name] = array
    return migrated
