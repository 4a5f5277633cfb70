# Atari in 100,000 steps on a GPU, with the first EfficientZero's settings (not yet run on one)
preset: atari-100k
search: {policy: puct, simulations: 50}
replay: {priority_alpha: 0.6, priority_beta: 0.4}
train: {value_weight: 0.25, entropy_weight: 0}
eval: {simulations: 50}
