# The paper's sizes, for a cluster (never run at this size). Its policy batches of 16 are gathered into larger ones.
size: 19
network: {channels: 192, blocks: 6, ownership: false}
policy: {steps: 2656250, batch_size: 2048, learning_rate: 5.0e-4}
rollout: {steps: 20000}
reinforce: {steps: 10000, games: 128, updates: 1, batch_size: 16384, pool_rounds: 500, learning_rate: 5.0e-5, kernel_rate: 1}
value: {games: 30000000, steps: 781250, batch_size: 2048, learning_rate: 5.0e-4}
search: {simulations: 100000}
