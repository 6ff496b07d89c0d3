"""What the Python tests share: building graphs, evaluating them, and running the programs."""
