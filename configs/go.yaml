# Go on every board from 5x5 to 19x19, with any komi and handicap: 9 hours on a laptop (never run at this length)
preset: go9
env: {size: 19, features: komi}
network: {channels: 48}
selfplay:
  {sizes: [9, 19, 9, 13, 7, 9, 19, 9, 13, 5, 9, 13], full_up_to: 9, moves: 16, grow_until: 0.5, komi_spread: 3, handicaps: 0.1}
replay: {capacity: 200000, td_lambda: 0.96}
train: {minutes: 540, replay_ratio: 2}
