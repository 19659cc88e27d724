"""Opens a stored sweep with the data and code that it was trained on."""

from collections.abc import Iterator
from contextlib import contextmanager

from sweeps.spec.loading import load_spec, read_stored
from sweeps.spec.preparing import Prepared, prepare
from sweeps.store.code import stored_code
from sweeps.store.folder import Folder
from trainables.errors import InputError


@contextmanager
def as_trained(folder: Folder) -> Iterator[Prepared]:
    with folder.with_bundle(), stored_code(folder, read_stored(folder.spec)).imported() as code:
        stored = load_spec(folder.spec, resuming=True)
        prepared = prepare(stored, code=code)
        if prepared.spec.data_fingerprint != stored.data_fingerprint:
            raise InputError(
                f"{stored.data.source}: has changed since {stored.id} was trained on it."
            )
        if stored.code_fingerprint not in (None, prepared.spec.code_fingerprint):
            raise InputError(f"{stored.id}: an installed module that it names has changed since.")
        yield prepared
