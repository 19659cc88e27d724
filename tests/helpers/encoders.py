"""Tiny encoders with random weights, in the form that the Hub has, and text that they can learn."""

import csv
import json

import numpy as np
import torch
import transformers

from tests.helpers import samples
from trainables.data.media import Item

TOPICS = {
    "food": ["bread", "soup", "rice", "cheese", "apple", "lunch"],
    "rain": ["storm", "cloud", "wet", "wind", "thunder", "grey"],
    "song": ["piano", "drum", "sing", "tune", "choir", "loud"],
}
_FILLERS = ["the", "a", "some", "more", "today", "please", "now", "and"]
_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
FAMILIES = {
    "image": ("dinov2", "vit", "resnet", "clip"),
    "text": ("bert", "distilbert", "mpnet", "roberta"),
    "audio": ("whisper", "wav2vec2"),
}


KIND_OF = {family: kind for kind, each in FAMILIES.items() for family in each}


def tiny_encoder(folder, family, seed=0):
    torch.manual_seed(seed)
    model, processor = _parts(family)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _parts(family):
    t, layers = transformers, _SMALL | {"intermediate_size": 64}
    if family in FAMILIES["image"]:
        patches = layers | {"image_size": 16, "patch_size": 8, "initializer_range": 0.2}
        build = {
            "dinov2": lambda: t.Dinov2Model(t.Dinov2Config(**patches)),
            "vit": lambda: t.ViTForImageClassification(t.ViTConfig(**patches)),
            "resnet": lambda: t.ResNetForImageClassification(
                t.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
            ),
            "clip": lambda: t.CLIPModel(t.CLIPConfig(text_config=layers, vision_config=patches)),
        }
        return build[family](), t.ViTImageProcessorPil(size={"height": 16, "width": 16})
    if family in FAMILIES["text"]:
        words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *_FILLERS]
        words += [word for each in TOPICS.values() for word in each]
        sizes = layers | {"vocab_size": len(words), "pad_token_id": 1, "hidden_dim": 64}
        model = t.AutoModelForMaskedLM.from_config(t.AutoConfig.for_model(family, **sizes))
        return model, t.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    if family == "whisper":
        sizes = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.1}
        sizes |= {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
        sizes |= {f"{part}_ffn_dim": 64 for part in ("encoder", "decoder")}
        model = t.WhisperForConditionalGeneration(t.WhisperConfig(**sizes))
        return model, t.WhisperFeatureExtractor()
    config = t.Wav2Vec2Config(**layers, conv_dim=[16] * 7, num_conv_pos_embeddings=16)
    return t.Wav2Vec2ForCTC(config), t.Wav2Vec2FeatureExtractor()


def sentences(count=150, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        topic = list(TOPICS)[index % len(TOPICS)]
        words = [*rng.choice(TOPICS[topic], rng.integers(4, 7)), *rng.choice(_FILLERS, 2)]
        yield topic, " ".join(rng.permutation(words))


def write_csv(path, header, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


def change_config(folder, name="config.json", **changes):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def data_for(kind, folder, seed=0):
    """Write a small labelled set of this kind, and return a spec's ``data`` for it."""
    if kind == "image":
        return {"source": str(samples.picture_folder(folder, seed)), "labeled": 12}
    if kind == "audio":
        return {"source": str(samples.manifest(folder, seed)), "labeled": 12, "task": "classify"}
    folder.mkdir(exist_ok=True)
    path = write_csv(folder / "texts.csv", ["label", "text"], sentences(seed=seed))
    return {"source": str(path), "labeled": 30}


def items_of(kind, count=6):
    """Return raw inputs as an encoder takes them. Texts and clips differ in length."""
    if kind == "image":
        return [Item(samples.png(pixels)) for _, pixels in samples.pictures(count)]
    if kind == "audio":
        return [Item(samples.encoded(clip)) for _, clip in samples.clips(count)]
    return [text for _, text in sentences(count)]
