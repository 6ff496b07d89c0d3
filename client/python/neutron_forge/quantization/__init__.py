"""The steps between a float model and its quantized export. quantizing.py calls them in order."""
