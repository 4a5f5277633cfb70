# 2048, played on past that tile: an hour of Stochastic MuZero on a laptop (needs the open-spiel extra)
# Every move that merges is worth 1 in training, so the value is about how long the game will last.
env: {id: OpenSpiel/2048, kwargs: {max_tile: 65536}, clip_rewards: true}
network: {gated: true, channels: 48, width: 160, blocks: 2, codes: 8, bins: 65, support: 16, knee: 20, blur: 0.75}
search: {simulations: 4, leaves: 4}
selfplay: {games: 256, moves: 8, excursions: 0}
replay: {capacity: 1000000, warmup: 10000, window: 0.3, td_lambda: 0.8, doubt_below: 0.5}
reanalyse: {ratio: 0.5, batch_size: 4096, run_length: 16}
train:
  minutes: 60
  batch_size: 512
  unroll: 1
  optimizer: shampoo
  weight_decay: 0.02
  average_decay: 0.9
  consistency_weight: 1
eval: {games: 64, simulations: 4}
