"""Lets ExecuTorch's own NXP backend be imported, which it is only beside a module with the SDK's name."""

import sys
from types import ModuleType, SimpleNamespace


def pretend_sdk_is_installed():
    """The module describes the target, and converts nothing."""
    npu = {"subsystem": False, "hwVersion": 2, "numMacs": 8, "numPipes": 8, "numUnits": 1}
    sdk = sys.modules["eiq_neutron_sdk"] = ModuleType("eiq_neutron_sdk")
    sdk.neutron_converter = SimpleNamespace(getNeutronTarget=lambda name: SimpleNamespace(name=name, **npu))
    sdk.neutron_library_utils = SimpleNamespace(isNeutronTarget=lambda name: name == "imxrt700")
