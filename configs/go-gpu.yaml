# Go on every board from 5x5 to 19x19, with any komi and handicap, on a GPU (not yet run on one)
preset: go
network: {channels: 64, blocks: 12, dynamics_blocks: 3}
search: {simulations: 32, candidates: 16}
selfplay: {games: 2048, moves: 4, groups: 4, start_size: 7, grow_until: 0.3}
replay: {capacity: 1000000, warmup: 30000}
train: {minutes: 18, batch_size: 512, learning_rate: 2.0e-3, average_decay: 0.995}
eval: {times: 4}
