# CartPole, or any small task of your own: minutes on a laptop
env: {id: CartPole-v1}
