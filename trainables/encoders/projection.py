"""Reduces an encoder's features to their principal components, which keeps a trial cheap."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.models import FEATURES

_TEXT_VARIANCE = 8.0
"""In a table, a text column varies as much as this many number columns."""
_WHITENING = 0.25
"""Each component is divided by this power of its variance. 0.5 would make them all equal."""
_ROWS_TO_WHITEN, _ROWS_A_COMPONENT = 1500, 3
"""With fewer rows, minor components are mostly chance, so fewer are kept and whitened less."""


def fit_projection(features: NDArray[Any], in_table: bool) -> dict[str, NDArray[Any]]:
    """Fit on training rows ``[N, columns, D]``. Labels play no part."""
    centre, axes = features.mean(0), []
    kept = min(FEATURES, max(len(features) // _ROWS_A_COMPONENT, 16))
    whitening = 0 if in_table else _WHITENING * min(len(features) / _ROWS_TO_WHITEN, 1)
    for own in (features - centre).transpose(1, 0, 2):
        # Some features are nearly constant, and scaling those up would only amplify rounding.
        spread = np.maximum(own.std(0), np.median(own.std(0)) / 2 + 1e-6)
        own = own / spread
        values, vectors = np.linalg.eigh((own.T @ own).astype(np.float64))
        values, vectors = values[::-1][:kept], vectors[:, ::-1][:, :kept]
        vectors = vectors * (values > 1e-9 * values[0]) / (values.clip(0) + 1e-9) ** whitening
        axes.append(vectors / spread[:, None])
    norm = np.sqrt([_TEXT_VARIANCE if in_table else FEATURES])
    parts = {"centre": centre, "axes": np.stack(axes), "norm": norm}
    return {name: np.ascontiguousarray(part, np.float32) for name, part in parts.items()}


def project(features: NDArray[Any], projection: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """Map ``[N, columns, D]`` to the network's inputs. Each column's part has the same norm."""
    if projection:
        reduced = (features - projection["centre"]).transpose(1, 0, 2) @ projection["axes"]
        reduced *= projection["norm"] / (np.linalg.norm(reduced, axis=2, keepdims=True) + 1e-12)
        features = reduced.transpose(1, 0, 2)
    return features.reshape(len(features), -1)
