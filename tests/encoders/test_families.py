"""Each family of encoders gives what transformers gives, and unsafe ones are refused."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tests.helpers import samples
from tests.helpers.encoders import FAMILIES, KIND_OF, change_config, items_of
from trainables.data.cache import Cache
from trainables.data.media import Item
from trainables.encoders.loading import load_encoder
from trainables.encoders.sources import find_encoder
from trainables.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(name, kind):
        return load_encoder(find_encoder(str(name), None, kind, Cache(tmp_path / "cache")), {})

    return load


def features_of(encoder, items):
    return np.stack(encoder.encode(encoder.prepare(items)))


def assert_same(found, expected, tolerance=2e-4):
    expected = functional.layer_norm(expected.detach(), expected.shape[1:], eps=1e-12)
    np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES["image"])
def test_images_get_the_models_own_preprocessing(tiny, load, family):
    items, model = items_of("image"), transformers.AutoModel.from_pretrained(tiny(family))
    images = [Image.open(io.BytesIO(item.content)).convert("RGB") for item in items]
    pixels = transformers.AutoImageProcessor.from_pretrained(tiny(family))(images).pixel_values
    output = getattr(model, "vision_model", model)(torch.tensor(np.stack(pixels)))
    expected = output.last_hidden_state[:, 0] if family != "resnet" else output.pooler_output
    assert_same(features_of(load(tiny(family), "image"), items), expected.flatten(1))


@pytest.mark.parametrize("family", FAMILIES["text"])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_text_is_pooled_as_its_model_says(tiny, load, tmp_path, family, pooling):
    folder, texts = shutil.copytree(tiny(family), tmp_path / "model"), items_of("text")
    change_config(folder, "1_Pooling/config.json", pooling_mode_cls_token=pooling == "cls")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    states = [model(torch.tensor([tokenizer(t).input_ids])).last_hidden_state[0] for t in texts]
    expected = torch.stack([each[0] if pooling == "cls" else each.mean(0) for each in states])
    assert_same(features_of(load(folder, "text"), texts), expected)


@pytest.mark.parametrize("family", FAMILIES["text"])
def test_empty_and_very_long_texts_are_encoded(tiny, load, family):
    found = features_of(load(tiny(family), "text"), ["", "soup " * 600, "soup " * 100_000])
    assert np.isfinite(found).all() and (found[1] == found[2]).all()


def test_a_special_token_in_a_text_is_only_text(tiny, load):
    encoder = load(tiny("bert"), "text")
    typed, spaced = features_of(encoder, ["soup [SEP] rice", "soup [ SEP ] rice"])
    assert (typed == spaced).all()


def test_whisper_run_by_layers_is_whisper(tiny, load):
    encoder = load(tiny("whisper"), "audio")
    model = transformers.AutoModel.from_pretrained(tiny("whisper")).encoder
    clip = np.random.default_rng(0).normal(0, 0.1, 30 * 16_000).astype(np.float32)
    mels = transformers.WhisperFeatureExtractor()(clip, sampling_rate=16_000, return_tensors="pt")
    *_, last = encoder._block_outputs(encoder._frames(clip)[None], None)
    torch.testing.assert_close(last, model(mels.input_features).last_hidden_state)


def test_wav2vec2_is_averaged_over_its_blocks(tiny, load):
    [item], model = items_of("audio", 1), transformers.AutoModel.from_pretrained(tiny("wav2vec2"))
    clip = np.pad(soxr.resample(*soundfile.read(io.BytesIO(item.content)), 16_000), (0, 2240))
    values = transformers.Wav2Vec2FeatureExtractor()(clip, sampling_rate=16_000).input_values
    blocks = model(torch.tensor(np.stack(values)), output_hidden_states=True).hidden_states[1:]
    expected = sum(functional.layer_norm(block, [32]) for block in blocks)[:, :-5].mean(1)
    assert_same(features_of(load(tiny("wav2vec2"), "audio"), [item]), expected, 5e-3)


@pytest.mark.parametrize("family", FAMILIES["audio"])
def test_the_end_of_a_long_clip_counts_and_a_tiny_one_works(tiny, load, family):
    start = np.random.default_rng(0).normal(0, 0.1, 31 * samples.RATE)
    clips = [np.append(start, samples.say(word, 2)) for word in "ac"] + [start[:8]]
    items = [Item(samples.encoded(clip)) for clip in clips]
    first, second, short = features_of(load(tiny(family), "audio"), items)
    assert np.abs(first - second).max() > 1e-2 and np.isfinite(short).all()


@pytest.mark.parametrize("family", [*FAMILIES["text"], *FAMILIES["audio"]])
def test_padding_changes_nothing(tiny, load, family):
    encoder = load(tiny(family), KIND_OF[family])
    prepared = encoder.prepare(items_of(KIND_OF[family]))
    lengths = torch.tensor([*map(len, prepared)])
    assert len(lengths.unique()) > 1
    padded = encoder(pad_sequence(prepared, batch_first=True), lengths)
    assert_same(np.stack(encoder.encode(prepared)), padded)


@pytest.mark.gpu
@pytest.mark.parametrize("family", KIND_OF)
def test_a_gpu_gives_a_cpus_features(tiny, load, family):
    encoder, items = load(tiny(family), KIND_OF[family]), items_of(KIND_OF[family])
    expected = features_of(encoder, items)
    found = features_of(encoder.for_inference(torch.device("cuda")), items)
    assert (found * expected).mean(1).min() > 0.99


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_real_encoder_in_its_quick_precision_stays_true(real_encoder, kind):
    encoder, items = load_encoder(real_encoder(kind), {}), items_of(kind, 3)
    expected = features_of(encoder, items)
    found = features_of(encoder.for_inference(torch.device("cpu")), items)
    assert (found * expected).mean(1).min() > 0.995  # Each row has a mean square of 1.


def test_what_could_run_code_is_refused(tiny, load, tmp_path):
    folder = shutil.copytree(tiny("vit"), tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    change_config(folder, model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"})
    with pytest.raises(InputError, match="code of its own"):
        load(folder, "image")
    assert not (tmp_path / "ran").exists()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load(folder, "image")


def test_no_kernel_is_fetched_from_the_hub(tiny, load, tmp_path):
    folder = shutil.copytree(tiny("vit"), tmp_path / "model")
    change_config(folder, attn_implementation="kernels-community/flash-attn2")
    model = load(folder, "image").model
    assert (model.use_kernels, model.config._attn_implementation) == (False, "sdpa")
    change_config(folder, quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(InputError, match="has quantization_config"):
        load(folder, "image")


def test_a_model_that_is_not_whole_or_is_for_other_data_is_refused(tiny, load, tmp_path):
    with pytest.raises(InputError, match="takes text data, and this is image"):
        load(tiny("bert"), "image")
    folder = shutil.copytree(tiny("vit"), tmp_path / "model")
    weights = load_file(Path(tiny("vit"), "model.safetensors"))
    save_file({k: v for k, v in weights.items() if "cls" not in k}, folder / "model.safetensors")
    with pytest.raises(InputError, match="1 of its weights are missing"):
        load(folder, "image")
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="no tokenizer or preprocessor_config"):
        load(folder, "image")


def test_offline_the_error_names_the_ways_on(load):
    with pytest.raises(InputError, match=r"(?s)can't be downloaded.*FOLDER.*\{name: cnn\}"):
        load("someone/absent", "image")
