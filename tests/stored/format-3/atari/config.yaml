format: 3
task: atari
algorithm: muzero
seed: 0
env:
  id: ALE/Pong-v5
  kwargs: {}
  discount: 0.985
  frames: 2
  max_steps: 12
  clip_rewards: true
  life_loss: true
  frame_skip: 4
  sticky: 0.0
  noops: 30
  max_frames: 108000
  screen: 12
  grey: true
  action_planes: false
network:
  channels: 8
  blocks: 1
  dynamics_blocks: 1
  width: 8
  sprites: true
  grid: 2
  bins: 5
  support: 7.0
  knee: 0.3
  blur: 0.75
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
  prior_range: null
  root_temperature: 1.2
  candidates: 8
  c_visit: 50.0
  c_scale: 0.0
  min_scale: 0.6
selfplay:
  games: 2
  moves: 16
  precision: fp32
  groups: 1
  excursions: 0.01
  longest_excursion: 64
replay:
  capacity: 1100
  warmup: 16
  window: 1.0
  priority_alpha: 0.0
  shift: 0
  td_steps: 20
  td_lambda: 0.9
  doubt_below: 0.25
  horizon_age: null
  search_value_from: null
reanalyse:
  ratio: 0.5
  batch_size: 16
  bootstrap: prior
  run_length: 32
train:
  steps: 20
  minutes: null
  env_steps: null
  init: null
  batch_size: 8
  replay_ratio: 1.0
  unroll: 2
  optimizer: shampoo
  learning_rate: 0.006
  weight_decay: 0.1
  average_decay: 0.97
  root_weight: 0.5
  value_weight: 1.0
  consistency_weight: 1.5
  entropy_weight: 0.0
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: null
  precision: fp32
  split: true
eval:
  times: 5
  games: 0
  simulations: 16
checkpoint:
  seconds: 300.0
run:
  dir: atari
wandb:
  mode: disabled
  project: null
  entity: null
  name: null
  group: null
  tags: []
