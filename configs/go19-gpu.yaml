# 19x19 Go on GPUs: 10 blocks of 128 channels for a day (not yet run on one)
preset: go9-gpu
env: {size: 19}
network: {blocks: 10}
selfplay: {games: 1024, start_size: 5}
replay: {capacity: 4000000, warmup: 200000, td_lambda: 0.99}
train: {minutes: 1440, batch_size: 512}
eval: {times: 48}
checkpoint: {seconds: 1800}
