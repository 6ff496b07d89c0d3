"""Compares the compiled timm/resnet18.a1_in1k with the float model. It downloads the weights from Hugging Face.

PATH=bazel-bin/server:$PATH PYTHONPATH=client/python python -m tests.benchmarks.resnet_accuracy

The images are seeded random crops of the two photographs that scikit-learn ships, 32 to calibrate and 64 to compare.
"""

import numpy as np
import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

import neutron_forge as nf


def main():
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
    print(result, verification, sep="\n")

    compiled = np.concatenate([outputs[0] for _, outputs in verification.samples])
    with torch.no_grad():
        real = model(torch.cat(images[32:])).numpy()
    error = np.sqrt(np.mean((compiled - real) ** 2))
    among_five = (np.argsort(-compiled)[:, :5] == real.argmax(1)[:, None]).any(1)
    print(f"logits: RMS error {error:.3f}, which is {error / real.std():.1%} of their standard deviation")
    print(
        f"the same top class in {(compiled.argmax(1) == real.argmax(1)).sum()} of {len(real)}, "
        f"and among the top five in {among_five.sum()}"
    )


if __name__ == "__main__":
    main()
