"""python -m tests.benchmarks.peer MODEL.pt2 EDGE.pb: ExecuTorch's NXP flow, up to its converter.

It prints a line of JSON as soon as that is done, and only then writes the model's Edge graph.
"""

import json
import re
import sys
import time
from pathlib import Path
from unittest import mock

import torch
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower

from tests.support.nxp import pretend_sdk_is_installed

pretend_sdk_is_installed()

from executorch.backends.nxp import nxp_backend  # noqa: E402
from executorch.backends.nxp.backend.neutron_target_spec import NeutronTargetSpec  # noqa: E402
from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager  # noqa: E402
from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner  # noqa: E402


class Lowering:
    def __init__(self):
        self.stage_seconds = self.partitions = 0

    def _timed(self, function):
        def timed(*arguments):
            start = time.perf_counter()
            try:
                return function(*arguments)
            finally:
                self.stage_seconds += time.perf_counter() - start

        return timed

    def run(self, program):
        partitioner = NeutronPartitioner(
            nxp_backend.generate_neutron_compile_spec("imxrt700"),
            NeutronTargetSpec("imxrt700"),
            post_quantization_state_dict=program.state_dict,
        )
        partitioner.partition = self._timed(partitioner.partition)
        backend = nxp_backend.NeutronBackend
        with (
            mock.patch.object(backend, "preprocess", self._timed(backend.preprocess)),
            mock.patch.object(nxp_backend.NeutronConverterManager, "convert", return_value=b"") as converter,
            mock.patch.object(nxp_backend.PayloadComposer, "get_binary_payload", return_value=b"none"),
        ):
            config = EdgeCompileConfig(_check_ir_validity=False)
            to_edge_transform_and_lower(program, NeutronEdgePassManager(), [partitioner], compile_config=config)
        self.partitions = converter.call_count


def main(source, edge_file):
    program, lowering = torch.export.load(source), Lowering()
    lowering.run(program)
    # getrusage() would start from the parent's peak.
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    print(
        json.dumps({"stage_seconds": lowering.stage_seconds, "partitions": lowering.partitions, "peak": peak}),
        flush=True,
    )

    from neutron_forge.programs.writing import GraphWriter

    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    with mock.patch("neutron_forge.upload.MIN_BLOB_BYTES", 1 << 31):
        upload = GraphWriter(edge.exported_program()).write()
    Path(edge_file).write_bytes(upload._blobs[upload.file.sha256])


if __name__ == "__main__":
    main(*sys.argv[1:])
