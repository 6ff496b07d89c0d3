"""Runs a command as on an older kernel: a seccomp filter gives ENOSYS for landlock_create_ruleset."""

import ctypes
import errno
import os
import struct
import sys

steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (0x06, 0, 0, 0x50000 | errno.ENOSYS), (0x06, 0, 0, 0x7FFF0000)]
instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(instructions))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == prctl(22, word(2), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
