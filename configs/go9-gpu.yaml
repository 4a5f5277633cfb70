# 9x9 Go on a GPU: 6 blocks of 128 channels (not yet run on one)
preset: go9
network: {channels: 128, blocks: 6, dynamics_blocks: 6}
search: {simulations: 32, candidates: 16}
selfplay: {games: 2048, moves: 16, groups: 2, start_size: null}  # each size would be compiled anew
replay: {capacity: 2000000, warmup: 50000}
train: {minutes: 30, batch_size: 1024, learning_rate: 2.0e-3}
