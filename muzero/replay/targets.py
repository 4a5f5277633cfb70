"""The value targets along an unroll: truncated TD(λ) returns."""

from typing import NamedTuple

import numpy as np

from muzero.jit import kernel


class TransitionColumns(NamedTuple):
    """The replay buffer's columns that describe the transition from each row. The fields have the columns' names."""

    reward: np.ndarray  # float32 [capacity]
    discount: np.ndarray  # float32 [capacity]
    next_value: np.ndarray  # float32 [capacity]: the bootstrap value of the next position
    value: np.ndarray  # float32 [capacity]: the search value
    trace_cut_weight: np.ndarray  # float32 [capacity]: how off-policy Reanalyse has found the action, from 0 to 1
    successor: np.ndarray  # int64 [capacity]: the row of the next position, or -1 at the end of the trajectory


@kernel
def _is_sequence_end(transitions: TransitionColumns, reanalysed_flags: np.ndarray, row: int) -> bool:
    """Return whether a reanalysed sequence ends at `row`, so that its successor has a stale value."""
    successor = transitions.successor[row]
    return len(reanalysed_flags) > 0 and successor >= 0 and not reanalysed_flags[successor]


@kernel
def _compute_lambda_return(
    transitions: TransitionColumns, reanalysed_flags: np.ndarray, row: int, td_steps: int, td_lambda: float
) -> float:
    """Return the TD(λ) target for `row` over at most `td_steps` transitions.

    G = r + discount * ((1 - λ) * V' + λ * G'), with G' = V' after `td_steps` or at the end of the trajectory.

    At each transition, the fraction `trace_cut_weight` of G is replaced by the search value, so that an off-policy
    action does not lower the target. At the end of a reanalysed sequence all of G is replaced, because even rare
    bootstraps from stale values slow the learning of all other values.
    """
    target, weight = 0.0, 1.0
    for step in range(td_steps):
        cut_weight = 1.0 if _is_sequence_end(transitions, reanalysed_flags, row) else transitions.trace_cut_weight[row]
        target += weight * cut_weight * transitions.value[row]
        weight *= 1 - cut_weight
        step_lambda = 0.0 if transitions.successor[row] < 0 or step == td_steps - 1 else td_lambda
        bootstrap_term = transitions.discount[row] * (1 - step_lambda) * transitions.next_value[row]
        target += weight * (transitions.reward[row] + bootstrap_term)
        weight *= transitions.discount[row] * step_lambda
        if weight == 0:
            break
        row = transitions.successor[row]
    return target


@kernel
def compute_value_targets(
    transitions: TransitionColumns,
    reanalysed_flags: np.ndarray,
    td_steps: np.ndarray,
    td_lambda: float,
    absorbing_factor: float,
    rows: np.ndarray,
    values: np.ndarray,
    value_mask: np.ndarray,
) -> None:
    """Follow each unroll from `rows[:, 0]`, and compute the value target at every depth.

    Args:
        transitions: The replay buffer's columns.
        reanalysed_flags: `ReanalysedCache.reanalysed_flags`, which is empty unless Reanalyse searches sequences.
        td_steps: int64 [batch], the maximum number of transitions in each sample's returns.
        td_lambda: The λ of the returns.
        absorbing_factor: Search continues past the end of an episode in a learned model, so the absorbing states
            there need targets. Each is this factor times the one before, starting from the last reward. With -1 the
            game's result is the value for each player in turn, and with 0 the value is 0.
        rows: int64 [batch, K + 1]. Columns 1 to K are output, and are -1 past the end of the trajectory or of the
            reanalysed sequence.
        values: The output value targets, float32 [batch, K + 1].
        value_mask: The output, bool [batch, K + 1], which is true where `values` is valid.
    """
    for sample in range(len(rows)):
        for depth in range(rows.shape[1]):
            previous_row = rows[sample, depth - 1]
            if depth > 0:
                is_sequence_end = _is_sequence_end(transitions, reanalysed_flags, previous_row)
                rows[sample, depth] = -1 if is_sequence_end else transitions.successor[previous_row]
            if rows[sample, depth] >= 0:
                values[sample, depth] = _compute_lambda_return(
                    transitions, reanalysed_flags, rows[sample, depth], td_steps[sample], td_lambda
                )
                value_mask[sample, depth] = True
                continue
            is_terminal = transitions.discount[previous_row] == 0
            if is_terminal:
                values[sample, depth] = absorbing_factor * transitions.reward[previous_row]
            else:
                values[sample, depth] = transitions.next_value[previous_row]
            value_mask[sample, depth] = transitions.successor[previous_row] < 0
            for later_depth in range(depth + 1, rows.shape[1]):
                rows[sample, later_depth] = -1
                values[sample, later_depth] = absorbing_factor * values[sample, later_depth - 1]
                value_mask[sample, later_depth] = is_terminal
            break
