"""Finds an encoder's files, in a folder or on the Hugging Face Hub, without loading them."""

import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.data.cache import Cache
from trainables.data.files import file_at
from trainables.data.overlay import local_path
from trainables.errors import InputError
from trainables.models import DEFAULT_MODELS

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_TOKENIZERS = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_FILES = (
    *_WEIGHTS,
    *_PROCESSORS,
    *_TOKENIZERS,
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
"""Only these are downloaded, sent or exported, so no code, pickle or stray secret is."""


@dataclass(frozen=True)
class EncoderSource:
    name: str
    folder: str
    revision: str = ""
    """This is a commit of the Hub, or a hash of a local folder's files."""

    @property
    def path(self) -> Path:
        return Path(local_path(self.folder))

    def files(self, patterns: tuple[str, ...] = _FILES) -> list[str]:
        """Return the names of the files that the encoder needs, relative to its folder."""
        found = {file for pattern in patterns for file in self.path.glob(pattern) if file.is_file()}
        return sorted(file.relative_to(self.path).as_posix() for file in found)

    def paths(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.files()]

    def weights(self) -> list[str]:
        return self.files(_WEIGHTS)

    def config(self, name: str = "config.json") -> dict[str, Any]:
        """Return the contents of one of the JSON files, or nothing if there is no such file."""
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"model.encoder: {name} of {self.name} is damaged: {error}") from None

    @property
    def transcribes(self) -> bool:
        """Return whether the model has a decoder and a vocabulary of its own."""
        names = self.config().get("architectures") or ()
        has_decoder = any(n.endswith(("ForCTC", "ForConditionalGeneration")) for n in names)
        return has_decoder and bool(self.files(_TOKENIZERS))

    @property
    def kind(self) -> str | None:
        """Return the kind of data that the encoder takes, going by its preprocessing files."""
        if self.files(_PROCESSORS):
            configs = json.dumps([*map(self.config, _PROCESSORS)])
            return "audio" if "sampling_rate" in configs or "Wav2Vec2" in configs else "image"
        return "text" if self.files(_TOKENIZERS) else None


def local_source(name: str) -> EncoderSource | None:
    """Return the folder that ``name`` gives, or None if it is a name on the Hub."""
    folder = name.removeprefix("file://")
    return EncoderSource(name, folder) if folder.startswith("/") else None


def find_encoder(name: str, revision: str | None, kind: str, cache: Cache) -> EncoderSource:
    """Find an encoder for this ``kind`` of data, downloading it if it is not on this machine."""
    source = local_source(name) or _from_hub(name, revision, kind)
    wanted = "text" if kind == "table" else kind
    if not source.config():
        raise InputError(f"model.encoder: {name} is no folder with a config.json.")
    if not source.weights():
        raise InputError(
            f"model.encoder: {name} has no model.safetensors. Other formats can run code when "
            "they are loaded, so convert it with save_pretrained, and name that folder."
        )
    if source.kind is None:
        raise InputError(
            f"model.encoder: {name} has no tokenizer or preprocessor_config.json. Save the "
            "model's preprocessing beside it."
        )
    if source.kind != wanted:
        raise InputError(f"model.encoder: {name} takes {source.kind} data, and this is {wanted}.")
    if source.revision:
        return source
    content = cache.content_key([*map(file_at, source.paths())])[:40]
    if revision not in (None, content):
        raise InputError(
            f"model.encoder: the files in {name} have changed since they were pinned. Restore "
            "them, or run a new sweep without the key `revisions`."
        )
    return EncoderSource(name, source.folder, content)


def _from_hub(name: str, revision: str | None, kind: str) -> EncoderSource:
    from huggingface_hub import constants, snapshot_download

    def fetch(cached: bool) -> EncoderSource:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=list(_FILES), local_files_only=cached
        )
        return EncoderSource(name, str(folder), Path(str(folder)).name)

    with suppress(OSError, ValueError):
        if (source := fetch(cached=True)).weights() and source.kind:
            return source
    try:
        if not constants.HF_HUB_OFFLINE:
            print(f"Downloading the encoder {name} from {constants.ENDPOINT}", file=sys.stderr)
        return fetch(cached=False)
    except Exception as error:  # The Hub's client and its HTTP library raise many types.
        cause = str(error).strip().splitlines()[0].rstrip(".")
        scratch = DEFAULT_MODELS.get(kind)
        other = f", or train from scratch with `model: {{name: {scratch}}}`" * bool(scratch)
        raise InputError(
            f"model.encoder: {name} is no local folder, and can't be downloaded: {cause}.\n"
            f"Give a folder that holds the model, as `model: {{encoder: ./FOLDER}}`{other}."
        ) from None
