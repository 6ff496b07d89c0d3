"""Times neutron_forge.compile() beside ExecuTorch's to_edge_transform_and_lower, on one quantized MobileNetV2.

PATH=bazel-bin/server:$PATH PYTHONPATH=client/python python -m tests.benchmarks.python_compile

NXP's partitioner runs beside a module that only describes the target, and neither side runs the converter.
"""

import statistics
import time
from unittest import mock

import torch
import torchvision
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

import neutron_forge as nf
from tests.support.nxp import pretend_sdk_is_installed


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main():
    pretend_sdk_is_installed()
    from executorch.backends.nxp import nxp_backend
    from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec
    from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
    from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner

    torch.manual_seed(0)
    model, image = torchvision.models.mobilenet_v2(), torch.randn(1, 3, 224, 224)
    program = nf.quantize(model, image)
    first = seconds(lambda: nf.compile(program, cache="skip"))
    ours = statistics.median(seconds(lambda: nf.compile(program, cache="skip")) for _ in range(11))

    partitioner = NeutronPartitioner(
        nxp_backend.generate_neutron_compile_spec("imxrt700"),
        NeutronTargetSpec("imxrt700"),
        post_quantization_state_dict=program.state_dict,
    )
    with (
        mock.patch.object(nxp_backend.NeutronConverterManager, "convert", return_value=b"") as converter,
        mock.patch.object(nxp_backend.PayloadComposer, "get_binary_payload", return_value=b"none"),
    ):
        theirs = seconds(
            lambda: to_edge_transform_and_lower(
                program,
                NeutronEdgePassManager(),
                [partitioner],
                compile_config=EdgeCompileConfig(_check_ir_validity=False),
            )
        )
    print(f"to_edge_transform_and_lower: {theirs:.1f} s, {converter.call_count} partitions")
    print(f"compile(): {1000 * ours:.0f} ms, {theirs / ours:.0f} times faster")
    print(f"with the daemon's start and the upload: {1000 * first:.0f} ms, {theirs / first:.0f} times faster")


if __name__ == "__main__":
    main()
