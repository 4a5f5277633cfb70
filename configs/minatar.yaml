# MinAtar Breakout, or another of its games: half an hour on a laptop (needs the minatar extra)
env: {id: MinAtar/Breakout-v1}
network: {channels: 16, width: 128, bins: 51, support: 12, knee: 1}
selfplay: {games: 256, moves: 8, precision: auto, excursions: 0.05, longest_excursion: 4}
replay: {capacity: 200000, td_lambda: 0.9}
reanalyse: {ratio: 0.5}
train: {minutes: 30, batch_size: 512, replay_ratio: 3}
trainer: {precision: auto}
eval: {games: 32}
