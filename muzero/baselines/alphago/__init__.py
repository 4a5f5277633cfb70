"""AlphaGo (Silver et al. 2016): two policy networks, a rollout policy, a value network and the search over them."""
