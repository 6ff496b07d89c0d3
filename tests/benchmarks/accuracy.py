"""Compares what quantize() makes of trained transformers with the float models, from Hugging Face."""

import neutron_forge as nf
from tests.python import trained

TRANSFORMERS = {
    "all-MiniLM-L6-v2, sdpa": trained.sentences,
    "all-MiniLM-L6-v2, eager": lambda: trained.sentences("eager"),
    "whisper-tiny's encoder": trained.speech,
}


def transformers(_folder):
    yield "Trained model", "Partitions", "Cosine of each token", "Cosine of the mean token"
    for name, load in TRANSFORMERS.items():
        model, calibration, others = load()
        result = nf.compile(nf.quantize(model, calibration))
        yield name, len(result.partitions), *(f"{cosine:.3f}" for cosine in trained.cosines(model, result, others))
