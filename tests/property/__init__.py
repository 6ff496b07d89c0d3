"""Compiles random graphs, and compares LiteRT with a plain evaluation."""
