"""Ablation studies: training a grid of runs, rating them on one scale, and probing their learned models."""
