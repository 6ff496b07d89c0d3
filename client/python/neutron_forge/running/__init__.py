"""Runs a compiled model: a partition or a whole .tflite on LiteRT, and a .pte on ExecuTorch."""
