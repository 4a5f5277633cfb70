format: 3
task: games
algorithm: muzero
seed: 0
env:
  id: toy_envs:Chips-v0
  kwargs: {}
  frames: 1
  max_steps: 12
  clip_rewards: false
network:
  channels: 8
  blocks: 1
  dynamics_blocks: 1
  width: 8
  bins: null
  support: null
  knee: null
  blur: 0.0
  value_prefix: false
custom:
  representation: null
  dynamics: null
  prediction: null
  loss: null
search:
  policy: gumbel
  simulations: 4
  leaves: 1
  prior_range: 4.0
  root_temperature: 1.0
  candidates: 8
  c_visit: 50.0
  c_scale: 0.0
  min_scale: 0.1
  reuse: false
selfplay:
  games: 8
  moves: 4
  precision: fp32
  groups: 1
  excursions: 0.0
  opening: 10
  resign: null
  gate: null
replay:
  capacity: 1100
  warmup: 16
  window: 0.5
  priority_alpha: 0.0
  td_steps: 1000
  td_lambda: 0.8
  horizon_age: null
  search_value_from: null
reanalyse:
  ratio: 0.0
train:
  steps: 20
  minutes: null
  env_steps: null
  init: null
  batch_size: 8
  replay_ratio: 1.0
  unroll: 3
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.1
  average_decay: 0.98
  root_weight: 1.0
  value_weight: 1.0
  consistency_weight: 0.0
  entropy_weight: 0.0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: null
  precision: fp32
  split: false
eval:
  times: 5
  opponent: random
  games: 0
  simulations: 100
checkpoint:
  seconds: 300.0
run:
  dir: game
wandb:
  mode: disabled
  project: null
  entity: null
  name: null
  group: null
  tags: []
