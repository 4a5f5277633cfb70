format: 3
task: control
algorithm: muzero
seed: 0
env:
  id: toy_envs:Picture-v0
  kwargs: {}
  discount: 0.99
  frames: 1
  max_steps: 12
  clip_rewards: false
  life_loss: false
network:
  channels: 8
  blocks: 1
  dynamics_blocks: 1
  latent: vector
  width: 8
  grid: 10
  stem_blocks: 0
  bins: 5
  support: 300.0
  knee: 0.25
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
  c_scale: 0.1
  min_scale: 0.0
  min_range: 0.01
  tree_range: true
selfplay:
  games: 8
  moves: 4
  precision: fp32
  groups: 1
  excursions: 0.15
  longest_excursion: 64
replay:
  capacity: 1100
  warmup: 16
  window: 1.0
  priority_alpha: 0.0
  td_steps: 50
  td_lambda: 0.95
  doubt_below: 0.0
  horizon_age: null
  search_value_from: null
reanalyse:
  ratio: 1.0
  batch_size: 16
  bootstrap: prior
  run_length: null
train:
  steps: 20
  minutes: null
  env_steps: null
  init: null
  batch_size: 8
  replay_ratio: 1.0
  unroll: 3
  optimizer: muon
  learning_rate: 0.002
  weight_decay: 0.01
  average_decay: 0.98
  root_weight: 1.0
  value_weight: 1.0
  consistency_weight: 1.0
  entropy_weight: 0.0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: null
  precision: fp32
  split: false
eval:
  times: 5
  games: 0
  simulations: 6
checkpoint:
  seconds: 300.0
run:
  dir: picture
wandb:
  mode: disabled
  project: null
  entity: null
  name: null
  group: null
  tags: []
