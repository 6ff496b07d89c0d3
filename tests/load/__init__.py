"""The daemon under faults and load. The tests run each scenario briefly, and `python -m tests.load.run` in full."""
