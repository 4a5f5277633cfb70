"""Slow, simple reference implementations that tests compare with."""
