"""Which keys affect a run, which are stored, and which may change when it resumes."""

from collections.abc import Container, Sequence
from dataclasses import asdict

from muzero.config.merging import BUDGET_KEYS, flatten_settings, merge_layers
from muzero.envs import EnvironmentSpec
from muzero.errors import UserError
from muzero.formats import Json
from muzero.networks.custom import CUSTOM_PARTS
from muzero.schema import RETIRED_KEYS, Config, get_schema_key
from muzero.secret_store import is_placeholder
from muzero.settings import Settings
from muzero.tasks import TASK_KEYS, get_task

BOOKKEEPING_PREFIXES = "run.", "wandb.", "checkpoint.", "eval."  # sections that do not affect the weights

# An entry that ends with a dot covers its whole section.
_RESUMABLE_KEYS = (
    *BUDGET_KEYS,
    "train.env_steps",
    "train.learning_rate",
    "train.stop_at",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.precision",
    "trainer.compile",
    "trainer.frames",
    "run.tensorboard",
    "data.records",
    "checkpoint.",
    "eval.",
    "wandb.",
    "selfplay.precision",
    "selfplay.workers",
)
_CONVOLUTION_KEYS = "network.channels network.latent network.grid network.stem_blocks"


def find_unused_keys(settings: Config, spec: EnvironmentSpec | None = None) -> dict[str, str]:
    """Return each key that has no effect under `settings`, with the reason as a clause.

    With `spec`, this includes the keys that have no effect on the environment's observations and actions.
    """
    selfplay, replay = settings.selfplay, settings.replay
    is_gumbel = settings.search.policy == "gumbel"
    task = get_task(settings)
    input_ndims = [len(input_spec.shape) for input_spec in spec.inputs] if spec else []
    rules = [  # the condition, the keys that it disables, and the reason
        (True, " ".join(TASK_KEYS - task.keys), "it is for another kind of environment"),
        (settings.network.sprites, "network.latent network.stem_blocks", "network.sprites replaces the convolutions"),
        (settings.network.sprites, "network.gated", "network.sprites is always gated"),
        (
            input_ndims == [2] or (input_ndims == [3] and settings.network.latent == "grid"),
            "network.gated",
            "the latent is not a vector",
        ),
        (
            not settings.unroll_steps,
            "train.unroll train.consistency_weight network.dynamics_blocks network.value_prefix "
            "replay.search_value_from replay.search_value_age reanalyse.bootstrap custom.dynamics "
            "train.root_weight selfplay.workers network.codes replay.doubt_below custom.dynamics_settings",
            "AlphaZero has no learned model",
        ),
        (
            is_gumbel,
            "search.c1 search.c2 search.value_bound search.dirichlet_alpha search.dirichlet_fraction "
            "search.temperature_moves search.optimistic",
            "only search.policy=puct reads it",
        ),
        (
            not is_gumbel,
            "search.candidates search.c_visit search.c_scale search.min_scale search.min_range search.tree_range "
            "search.explore_scale",
            "only search.policy=gumbel reads it",
        ),
        (not settings.search.c_scale, "search.min_range search.tree_range", "search.c_scale is 0"),
        (
            not settings.reanalyse.ratio,
            "reanalyse.batch_size reanalyse.bootstrap reanalyse.run_length replay.doubt_below",
            "reanalyse.ratio is 0",
        ),
        (
            not (settings.reanalyse.ratio and settings.reanalyse.run_length),
            "reanalyse.rewarded",
            "reanalyse.ratio is 0 or reanalyse.run_length is not set",
        ),
        (not settings.network.ownership, "train.ownership_weight", "network.ownership is off"),
        (
            selfplay.resign is None and not (selfplay.settled_value or selfplay.restart_after),
            "selfplay.played_out",
            "no game is ended early",
        ),
        (selfplay.gate is None, "selfplay.gate_games selfplay.gate_steps", "selfplay.gate is not set"),
        (settings.search.policy == "ucb", "search.c2 search.optimistic", "only search.policy=puct reads it"),
        (
            task.curriculum.get_stage(0) == task.curriculum.get_stage(1),
            "selfplay.grow_until",
            "the board never grows",
        ),
        (not selfplay.sizes, "selfplay.full_up_to", "there is one size of board at a time"),
        (
            settings.env.features != "komi",
            "selfplay.komi_spread",
            "the komi is a network input only with env.features=komi",
        ),
        (not settings.data.name, "data.share", "there is no recorded play"),
        (not settings.is_offline_muzero, "data.min_support", "it is for MuZero on data.episodes with data.share=1"),
        (settings.data.records, "selfplay.start_size", "data.records are of the full size"),
        (spec and not spec.action_space.is_factored, "search.samples", "the actions are not factored"),
        (spec and not spec.action.lows, "env.levels env.action_range", "the actions are not continuous"),
        (spec and (spec.action.lows or not spec.action.shape), "env.factored", "the actions are not MultiDiscrete"),
        (not selfplay.excursions, "selfplay.longest_excursion", "selfplay.excursions is 0"),
        (not replay.priority_alpha, "replay.priority_beta", "replay.priority_alpha is 0"),
        (replay.search_value_from is None, "replay.search_value_age", "replay.search_value_from is not set"),
        *(
            (not getattr(settings.custom, part), f"custom.{part}_settings", f"custom.{part} is not set")
            for part in CUSTOM_PARTS
        ),
        (not settings.custom.loss, "custom.loss_weight", "custom.loss is not set"),
        (settings.custom.representation, "network.blocks network.stem_blocks", "custom.representation replaces them"),
        (settings.custom.dynamics, "network.dynamics_blocks", "custom.dynamics replaces them"),
        (
            settings.network.cosines and spec and len(spec.inputs[0].shape) == 3,
            _CONVOLUTION_KEYS,
            "network.cosines replaces the convolutions",
        ),
        (
            set(input_ndims) == {1},
            f"{_CONVOLUTION_KEYS} network.cosines replay.shift",
            "the observations are not images",
        ),
        (
            spec and settings.network.rows and len(spec.inputs[0].shape) != 2,
            "network.rows",
            "no table has a row for each action",
        ),
        (len(input_ndims) > 1, "replay.shift", "the observations have several parts"),
    ]
    return {key: reason for condition, keys, reason in rules if condition for key in keys.split()}


def get_experiment_values(settings: Config) -> Json:
    """Return the values that affect training, except the seed. Runs with equal values are one arm of a study."""
    ignored_keys = {"seed", "format", *find_unused_keys(settings)}
    # With train.stop_at, the evaluations decide when training ends.
    stopping_keys = () if settings.train.stop_at is None else ("eval.opponent", "eval.games", "eval.times")
    return {
        key: value
        for key, value in flatten_settings(settings).items()
        if get_schema_key(key) not in ignored_keys
        and (key in stopping_keys or not key.startswith(BOOKKEEPING_PREFIXES))
    }


def to_stored_dict(settings: Config, spec: EnvironmentSpec | None = None) -> Json:
    """Return `settings` as nested dicts, without the keys that have no effect on them or on the environment `spec`."""
    task_defaults = get_task(settings).defaults if settings.format_features.uses_task_defaults else {}
    defaults = flatten_settings(merge_layers([task_defaults], Config))
    values = flatten_settings(settings)
    omitted_keys = set(find_unused_keys(settings))
    # The config is read back without the spec, so a key that only the spec disables is omitted only at its default.
    omitted_keys |= {key for key in find_unused_keys(settings, spec) if values.get(key) == defaults.get(key)}
    omitted_keys |= {key for key in RETIRED_KEYS if not values[key]}
    tree = asdict(settings)
    for section_name, section in tree.items():
        if isinstance(section, dict):
            tree[section_name] = {
                name: value for name, value in section.items() if f"{section_name}.{name}" not in omitted_keys
            }
    return tree


def is_resumable_key(key: str) -> bool:
    """Return whether the dotted `key` may change in a run that has started."""
    return key.startswith(_RESUMABLE_KEYS)


def check_resumable(stored: Config, updated: Config) -> None:
    """Raise `UserError` if `updated` changes a key of `stored` that is fixed once a run has started."""
    check_unchanged_keys(stored, updated, _RESUMABLE_KEYS, find_unused_keys(stored) | find_unused_keys(updated))


def check_unchanged_keys(
    stored: Settings, updated: Settings, resumable_keys: Sequence[str], unused_keys: Container[str] = ()
) -> None:
    """Raise `UserError` for the first key whose value differs between `stored` and `updated`.

    Keys that start with one of `resumable_keys` may change, and so may `unused_keys`, which have no effect on the run.
    """
    old_values, new_values = flatten_settings(stored), flatten_settings(updated)
    for key in old_values | new_values:
        if key.startswith(tuple(resumable_keys)) or get_schema_key(key) in unused_keys:
            continue
        if key in old_values and is_placeholder(new_values.get(key)):  # muzero 0.3 stored the secret's value
            continue
        if (key in old_values, old_values.get(key)) != (key in new_values, new_values.get(key)):
            allowed_keys = ", ".join(f"{name}*" if name.endswith(".") else name for name in resumable_keys)
            raise UserError(
                f"{key} cannot change in a run that has started: it is {old_values.get(key)}. "
                f"These can: {allowed_keys}."
            )


def convert_to_stored_format(settings: Config, stored: Config) -> Config:
    """Return `settings` as the same command resolved them in the earlier format of `stored`.

    That release's presets gave explicit values to keys that are now null, and other values to keys tuned since.
    """
    old_values, new_values = flatten_settings(stored), flatten_settings(settings)
    nullable_keys = "network.bins", "network.support", "search.temperature_moves"
    restored_keys = [key for key in nullable_keys if new_values[key] is None]
    if stored.task == "control":
        restored_keys += ["search.tree_range", "reanalyse.bootstrap"]
    restored_values = {key: old_values[key] for key in restored_keys}
    return merge_layers([new_values | restored_values | {"format": stored.format}], Config)
