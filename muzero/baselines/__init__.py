"""MuZero's predecessors: bandits, UCT and AlphaGo. They are imported only when a command names one."""
