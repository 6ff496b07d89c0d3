"""Runs a model at each of its stages: a graph in PyTorch, a partition on LiteRT, a .pte on ExecuTorch."""
