format: 3
task: go
algorithm: muzero
seed: 0
env:
  id: go
  size: 3
  komi: 0.5
  features: tactical
  score_weight: 0.0
network:
  channels: 8
  blocks: 0
  dynamics_blocks: 0
  ownership: true
custom:
  representation: null
  dynamics: null
  prediction: null
  loss: null
search:
  policy: gumbel
  simulations: 4
  leaves: 1
  prior_range: null
  root_temperature: 1.0
  candidates: 8
  c_visit: 50.0
  c_scale: 0.1
  min_scale: 0.25
  min_range: 0.03
  tree_range: false
  reuse: false
selfplay:
  games: 8
  moves: 4
  precision: fp32
  groups: 1
  opening: 2
  settled_value: null
  start_size: null
  symmetries: false
  resign: null
  gate: null
replay:
  capacity: 1100
  warmup: 16
  window: 0.5
  priority_alpha: 0.0
  symmetries: true
  td_steps: 1000
  td_lambda: 0.9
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
  learning_rate: 0.005
  weight_decay: 0.1
  average_decay: 0.98
  root_weight: 1.0
  value_weight: 1.0
  ownership_weight: 2.0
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
  simulations: 32
checkpoint:
  seconds: 300.0
run:
  dir: go
wandb:
  mode: disabled
  project: null
  entity: null
  name: null
  group: null
  tags: []
