"""Trained transformers from Hugging Face, each with inputs to calibrate on and others to compare on."""

import numpy as np
import torch
import transformers
from torch import nn

SUBJECTS = [
    "The old farmer",
    "My sister's dog",
    "A tired engineer",
    "The committee",
    "Our new neighbour",
    "The last train",
]
ACTIONS = [
    "waited outside the station",
    "found 12 coins",
    "could not explain the error",
    "left before dawn",
    "sang loudly",
]
ENDINGS = [".", " in March.", " because the river had flooded, and nobody was surprised!", "?"]
OTHER_SENTENCES = [
    "Turn off the kitchen lights.",
    "Photosynthesis converts sunlight into chemical energy.",
    "What time does the pharmacy close on Sundays?",
    "Interest rates rose by 0.25% in the third quarter, surprising most analysts.",
    "hello",
    "She painted the fence blue, then changed her mind and painted it green.",
    "The firmware update failed with a checksum error.",
    "Whales migrate thousands of kilometres every year.",
    "Add two eggs and whisk until smooth.",
    "I don't think that's a good idea at all.",
    "The treaty was signed in Vienna in 1815.",
    "Goal! The home side leads two to one.",
]


class SentenceEncoder(nn.Module):
    """Gives the tokens' vectors. The sentence's is their mean over the mask."""

    def __init__(self, name, attention):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name, attn_implementation=attention)

    def forward(self, input_ids, attention_mask):
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def sentences(attention="sdpa", name="sentence-transformers/all-MiniLM-L6-v2"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    random = np.random.default_rng(0)
    made = [f"{random.choice(SUBJECTS)} {random.choice(ACTIONS)}{random.choice(ENDINGS)}" for _ in range(16)]

    def encode(text):
        tokens = tokenizer(text, padding="max_length", max_length=32, truncation=True, return_tensors="pt")
        return tokens["input_ids"], tokens["attention_mask"]

    return SentenceEncoder(name, attention).eval(), list(map(encode, made)), list(map(encode, OTHER_SENTENCES))


def voice(random, seconds, rate=16000):
    """Syllables of a gliding pitch under three formants, in some noise. It is like speech, but says nothing."""
    time = np.arange(seconds * rate) / rate
    pitch = random.uniform(90, 240) * (1 + 0.15 * np.sin(2 * np.pi * random.uniform(0.5, 2) * time))
    syllable = (time * random.uniform(3, 6)).astype(int)
    formants = random.uniform([300, 900, 2200], [800, 2200, 3300], [syllable.max() + 1, 3])[syllable]
    sound = sum(
        np.sin(2 * np.pi * k * np.cumsum(pitch) / rate) * np.exp(-(((k * pitch[:, None] - formants) / 150) ** 2)).sum(1)
        for k in range(1, 36)
    )
    loudness = random.uniform(0, 0.1, syllable.max() + 1)[syllable]
    return sound * loudness + random.normal(0, random.uniform(0.001, 0.01), len(time))


class SpeechEncoder(nn.Module):
    def __init__(self, name, frames):
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(name).encoder
        self.encoder.config.max_source_positions = frames // 2
        self.encoder.embed_positions = nn.Embedding.from_pretrained(self.encoder.embed_positions.weight[: frames // 2])

    def forward(self, features):
        return self.encoder(features).last_hidden_state


def speech(name="openai/whisper-tiny", seconds=2):
    extractor, random = transformers.AutoFeatureExtractor.from_pretrained(name), np.random.default_rng(0)
    clips = [
        (
            extractor(voice(random, seconds), sampling_rate=16000, return_tensors="pt")
            .input_features[..., : 100 * seconds]
            .contiguous(),
        )
        for _ in range(24)
    ]
    return SpeechEncoder(name, 100 * seconds).eval(), clips[:16], clips[16:]


@torch.no_grad()
def cosines(model, result, inputs):
    """The mean cosine with the float model: of the tokens that are no padding, and of each sample's mean token."""
    by_token, pooled = [], []
    for sample in inputs:
        kept = sample[1][0].bool() if len(sample) > 1 else slice(None)
        expected, actual = model(*sample)[0][kept], result.run(*sample)[0][kept]
        by_token.append(torch.cosine_similarity(expected, actual).mean())
        pooled.append(torch.cosine_similarity(expected.mean(0), actual.mean(0), 0))
    return float(np.mean(by_token)), float(np.mean(pooled))
