# 19x19 Go at the scale of the MuZero paper, for a cluster (never run at this size)
env: {size: 19, features: history}
network: {channels: 256, blocks: 16, dynamics_blocks: 16, ownership: false}
search: {policy: puct, simulations: 800, dirichlet_alpha: 0.03, temperature_moves: 30}
selfplay: {games: 3000, moves: 64}
replay: {capacity: 250000000, warmup: 1000000, window: 1, td_lambda: 1, symmetries: false}
train: {steps: 1000000, batch_size: 2048, unroll: 5, learning_rate: 3.0e-4}
trainer: {split: true}
eval: {simulations: 800}
checkpoint: {seconds: 3600}
