# 19x19 on a laptop, where only the first two stages are worth their time
size: 19
policy: {steps: 21000, batch_size: 128, learning_rate: 2.0e-3}
rollout: {steps: 2000}
