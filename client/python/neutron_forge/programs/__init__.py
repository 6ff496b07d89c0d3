"""PyTorch's exported programs: making them, and turning them into the compiler's graphs and back."""
