# Atari in 100,000 steps on a GPU, with EfficientZero V2's settings (not yet run on one)
env: {id: ALE/Pong-v5, discount: 0.988}
network: {latent: grid, channels: 64, width: 256, grid: 6, stem_blocks: 1, blocks: 0, dynamics_blocks: 1, value_prefix: true}
search: {simulations: 16, candidates: 8}
selfplay: {games: 8, moves: 12}
replay:
  capacity: 110000
  warmup: 2000
  priority_alpha: 1
  shift: 4
  td_steps: 5
  td_lambda: 1
  horizon_age: 30000
reanalyse: {ratio: 1, batch_size: 1024, run_length: 32, bootstrap: prior}
train:
  steps: 120000
  env_steps: 100000
  batch_size: 256
  replay_ratio: 256
  unroll: 5
  learning_rate: 2.0e-3
  average_decay: 0.995
  root_weight: 0.2
  value_weight: 0.5
  consistency_weight: 1.5
  entropy_weight: 0.005
eval: {games: 8, simulations: 16}
