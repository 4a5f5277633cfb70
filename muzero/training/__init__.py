"""The training loop, the learner and the loss. Start with `training_loop`.

`learner`, `training_loop`, `selfplay_loop` and `training_state` import Lightning, which is slow. The others do not.
"""
