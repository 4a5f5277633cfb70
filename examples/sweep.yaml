# wandb sweep examples/sweep.yaml, then the `wandb agent` command that it prints, on as many machines as you like
method: bayes
metric: {name: eval/elo, goal: maximize}
parameters:
  train.learning_rate: {distribution: log_uniform_values, min: 0.001, max: 0.01}
  search.simulations: {values: [8, 16, 32]}
command:
  - muzero
  - train
  - go7
  - train.minutes=5
  - eval.opponent=gnugo
  - eval.times=1
  - wandb.mode=online
  - ${args_no_hyphens}
