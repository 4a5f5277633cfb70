algorithm: muzero
seed: 0
env:
  id: ALE/Pong-v5
  discount: 0.98
  frames: 2
  max_steps: 12
  clip_rewards: true
  frame_skip: 4
  sticky: 0.0
  noops: 30
  life_loss: true
  max_frames: 108000
  screen: 12
  grey: true
  centre_rows: true
  action_planes: false
  size: 9
  komi: 7.5
  features: tactical
  score_weight: 0.0
network:
  channels: 8
  blocks: 1
  dynamics_blocks: 1
  ownership: true
  latent: vector
  width: 8
  cosines: 3
  grid: 10
  stem_blocks: 0
  bins: 5
  support: 7.0
  knee: 0.3
  value_prefix: false
custom:
  representation: null
  representation_settings: {}
  dynamics: null
  dynamics_settings: {}
  prediction: null
  prediction_settings: {}
  loss: null
  loss_settings: {}
  loss_weight: 1.0
search:
  policy: gumbel
  simulations: 4
  leaves: 1
  prior_range: 4.0
  candidates: 8
  c_visit: 50.0
  c_scale: 0.1
  min_scale: 0.0
  min_range: 0.1
  c1: 1.25
  c2: 19652.0
  value_bound: 0.0
  dirichlet_alpha: 0.3
  dirichlet_fraction: 0.25
  temperature_moves: 1000000
  reuse: false
  optimistic: false
selfplay:
  games: 2
  moves: 16
  precision: fp32
  groups: 1
  excursions: 0.05
  longest_excursion: 8
  opening: 0
  settled_value: null
  played_out: 0.25
  start_size: null
  grow_until: 0.25
  symmetries: false
  resign: null
  gate: null
  gate_games: 400
  gate_steps: 1000
replay:
  capacity: 1100
  warmup: 16
  window: 1.0
  priority_alpha: 0.0
  priority_beta: 1.0
  symmetries: true
  shift: 0
  td_steps: 20
  td_lambda: 0.8
  horizon_age: null
  search_value_from: null
  search_value_age: 5000
reanalyse:
  ratio: 0.25
  batch_size: 16
  bootstrap: search
train:
  steps: 20
  minutes: null
  env_steps: 100000
  init: null
  batch_size: 8
  replay_ratio: 1.0
  unroll: 3
  optimizer: muon
  learning_rate: 0.003
  weight_decay: 0.05
  average_decay: 0.98
  value_weight: 1.0
  ownership_weight: 2.0
  consistency_weight: 0.0
  entropy_weight: 0.0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: null
  precision: fp32
  split: true
eval:
  times: 5
  opponent: random
  games: 0
  simulations: 8
checkpoint:
  seconds: 300.0
run:
  dir: cosines
wandb:
  mode: disabled
  project: muzero
  entity: null
  name: null
  group: null
  tags: []
