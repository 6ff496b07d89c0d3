"""Quantize, compile and verify PyTorch models for NXP's Neutron NPU."""

import importlib
from typing import TYPE_CHECKING, Any

from .client import Client, connect
from .errors import (
    AccessDenied,
    AccuracyWarning,
    BadModel,
    ConverterFailed,
    ForgeError,
    RequirementNotMet,
    ServerUnavailable,
)
from .options import Options
from .result import Result

if TYPE_CHECKING:
    from .compiling import compile
    from .measuring import Accuracy, accuracy
    from .partitioner import CustomDelegationOptions, NeutronPartitioner, generate_neutron_compile_spec
    from .quantizer import NeutronQuantizer
    from .quantizing import quantize
    from .samples import Sequences
    from .training import convert_qat, prepare_qat
    from .verifying import Verification, verify

__version__ = "0.1.0"

__all__ = [
    "AccessDenied",
    "Accuracy",
    "AccuracyWarning",
    "BadModel",
    "Client",
    "ConverterFailed",
    "CustomDelegationOptions",
    "ForgeError",
    "NeutronPartitioner",
    "NeutronQuantizer",
    "Options",
    "RequirementNotMet",
    "Result",
    "Sequences",
    "ServerUnavailable",
    "Verification",
    "accuracy",
    "compile",
    "connect",
    "convert_qat",
    "generate_neutron_compile_spec",
    "prepare_qat",
    "quantize",
    "verify",
]

# These import PyTorch or LiteRT, so they are loaded on first use.
_MODULES = {
    "compiling": ["compile"],
    "measuring": ["Accuracy", "accuracy"],
    "partitioner": ["CustomDelegationOptions", "NeutronPartitioner", "generate_neutron_compile_spec"],
    "quantizer": ["NeutronQuantizer"],
    "quantizing": ["quantize"],
    "samples": ["Sequences"],
    "training": ["convert_qat", "prepare_qat"],
    "verifying": ["Verification", "verify"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
