# Atari: the best score in 10 minutes on a laptop, with one set of settings for every game
env: {id: ALE/Pong-v5, discount: 0.985, screen: 64, grey: true}
network:
  {sprites: true, channels: 16, grid: 8, blocks: 1, dynamics_blocks: 1, bins: 51, support: 7, knee: 0.3, blur: 0.75}
search: {simulations: 8, c_scale: 0, min_scale: 0.6, root_temperature: 1.2}
selfplay: {games: 64, moves: 8, excursions: 0.01, longest_excursion: 64}
replay: {capacity: 150000, warmup: 4000, td_steps: 20, td_lambda: 0.9, doubt_below: 0.25}
reanalyse: {ratio: 0.5, batch_size: 512, run_length: 32, bootstrap: prior}
train:
  minutes: 10
  batch_size: 256
  replay_ratio: 8
  unroll: 2
  optimizer: shampoo
  learning_rate: 6.0e-3
  average_decay: 0.97
  root_weight: 0.5
  consistency_weight: 1.5
eval: {times: 5, games: 4, simulations: 16}
