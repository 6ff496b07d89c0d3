"""Compares compiled models with their trained float models. It downloads the weights from Hugging Face."""

import numpy as np
import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

import neutron_forge as nf
from tests.python import trained

TRANSFORMERS = {
    "all-MiniLM-L6-v2, sdpa": trained.sentences,
    "all-MiniLM-L6-v2, eager": lambda: trained.sentences("eager"),
    "whisper-tiny's encoder": trained.speech,
}


def resnet(_folder):
    """The images are random crops of the two photographs that scikit-learn ships, 32 to calibrate and 64 to compare."""
    yield "Model", "RMS error of the logits", "Of their deviation", "Same top class", "Among the top five", "Verified"
    torch.manual_seed(0)
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    config = model.pretrained_cfg
    crop = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(config["mean"], config["std"]),
        ]
    )
    images = [
        crop(photo.copy()).as_subclass(torch.Tensor).contiguous()[None] for photo in load_sample_images().images * 48
    ]
    program = nf.quantize(model, images[:32])
    result = nf.compile(program)
    verification = nf.verify(program, images[32:], result)
    compiled = np.concatenate([outputs[0] for _, outputs in verification.samples])
    with torch.no_grad():
        real = model(torch.cat(images[32:])).numpy()
    error = np.sqrt(np.mean((compiled - real) ** 2))
    among_five = (np.argsort(-compiled)[:, :5] == real.argmax(1)[:, None]).any(1)
    same = (compiled.argmax(1) == real.argmax(1)).sum()
    yield "resnet18.a1_in1k", f"{error:.3f}", f"{error / real.std():.1%}", same, among_five.sum(), verification.ok


def transformers(_folder):
    yield "Trained model", "Partitions", "Cosine of each token", "Cosine of the mean token"
    for name, load in TRANSFORMERS.items():
        model, calibration, others = load()
        result = nf.compile(nf.quantize(model, calibration))
        yield name, len(result.partitions), *(f"{cosine:.3f}" for cosine in trained.cosines(model, result, others))
