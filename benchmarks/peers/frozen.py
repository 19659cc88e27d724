"""A frozen encoder and logistic regression, written plainly with transformers and scikit-learn."""

import io
import warnings

import numpy as np
import soundfile
import soxr
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

BATCH = 32


def plain_loop(folder, kind, dtype):
    """Return a function from files' bytes, or texts, to features."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=dtype)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def mean(states, mask):
        return (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def image(batch):
        images = [Image.open(io.BytesIO(content)).convert("RGB") for content in batch]
        pixels = processor(images, return_tensors="pt").pixel_values
        return model(pixels.to(dtype)).pooler_output.flatten(1).float()

    def text(batch):
        tokens = processor(batch, padding=True, truncation=True, return_tensors="pt")
        return mean(model(**tokens).last_hidden_state, tokens.attention_mask)

    def audio(batch):
        clips = [soxr.resample(*soundfile.read(io.BytesIO(content)), 16_000) for content in batch]
        mels = processor.feature_extractor(
            clips, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt"
        )
        states = model.encoder(mels.input_features.to(dtype)).last_hidden_state
        return mean(states, mels.attention_mask[:, ::2])

    @torch.inference_mode()
    def encode(items):
        run = {"image": image, "text": text, "audio": audio}[kind]
        return torch.cat([run(items[i : i + BATCH]) for i in range(0, len(items), BATCH)]).numpy()

    return encode


def logistic_regression(features, labels):
    """Choose the scaling and the penalty by cross-validation, and then fit on every label."""
    model = Pipeline([("scale", Normalizer()), ("fit", LogisticRegression(max_iter=300))])
    grid = [
        {"scale": [Normalizer()], "fit__C": [1, 10, 100, 1000]},
        {"scale": [StandardScaler()], "fit__C": [0.01, 0.1, 1, 10]},
    ]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    # So few labels often tie on accuracy, and the first of the tied settings is underfitted.
    scoring = make_scorer(
        log_loss, response_method="predict_proba", greater_is_better=False, labels=np.unique(labels)
    )
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer rows than folds.
        search = GridSearchCV(model, grid, scoring=scoring, cv=folds)
        return search.fit(np.asarray(features, np.float64), labels).best_estimator_
