"""Compares compiled transformers with their float models. It downloads the weights from Hugging Face.

PATH=bazel-bin/server:$PATH PYTHONPATH=client/python python -m tests.benchmarks.transformer_accuracy
"""

import neutron_forge as nf
from tests.python import trained

MODELS = {
    "all-MiniLM-L6-v2, sdpa": trained.sentences,
    "all-MiniLM-L6-v2, eager": lambda: trained.sentences("eager"),
    "whisper-tiny's encoder": trained.speech,
}


def main():
    for name, load in MODELS.items():
        model, calibration, others = load()
        result = nf.compile(nf.quantize(model, calibration))
        by_token, pooled = trained.cosines(model, result, others)
        print(f"{name}: {len(result.partitions)} partitions; cosine {by_token:.3f} by token, {pooled:.3f} pooled")


if __name__ == "__main__":
    main()
