# A puzzle of your own with short episodes, given as env.id: more new episodes, and fewer updates on each
preset: cartpole
network: {blocks: 2}
search: {simulations: 16}
selfplay: {games: 128, moves: 8, excursions: 0.02}
reanalyse: {ratio: 0}
train: {replay_ratio: 2, learning_rate: 4.0e-3}
eval: {simulations: 16}
