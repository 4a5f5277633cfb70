"""MuZero's PUCT search as a recursive Python tree. `evaluate(path)` returns logits, value, reward and discount."""

import math

import numpy as np


class Node:
    def __init__(self, evaluate, path):
        logits, self.value_sum, self.reward, self.discount = evaluate(path)
        self.priors = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        self.path = path
        self.visits = 1
        self.children = {}

    @property
    def q(self):
        return self.reward + self.discount * self.value_sum / self.visits


def compute_puct_visits(evaluate, simulations, c1=1.25, c2=19652, optimistic=False):
    """Run a search, and return the visit count of each root action."""
    q_history = []

    def compute_score(node, action):
        child = node.children.get(action)
        q = 0.0
        if child or (optimistic and node.children):
            q = child.q if child else node.value_sum / node.visits
            min_q, max_q = min(q_history), max(q_history)
            q = (q - min_q) / (max_q - min_q) if max_q > min_q else 0.5
        exploration = math.sqrt(node.visits) * (c1 + math.log((node.visits + c2 + 1) / c2))
        return q + exploration * node.priors[action] / (1 + (child.visits if child else 0))

    def run_simulation(node):
        action = max(range(len(node.priors)), key=lambda action: compute_score(node, action))
        if action in node.children:
            value = run_simulation(node.children[action])
        else:
            node.children[action] = Node(evaluate, (*node.path, action))
            value = node.children[action].value_sum
        child = node.children[action]
        q_history.append(child.q)
        value = child.reward + child.discount * value
        node.value_sum += value
        node.visits += 1
        return value

    root = Node(evaluate, ())
    for _ in range(simulations):
        run_simulation(root)
    return [root.children[action].visits if action in root.children else 0 for action in range(len(root.priors))]
