"""A run's own copies of its tokenizer and its lens, which let it go on without their files."""

from pathlib import Path

import torch

from bestrank.code import code_digest
from bestrank.errors import InputError
from bestrank.files import file_digest
from bestrank.lens.files import read_lens
from bestrank.lens.lens import Lens
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Design
from bestrank.study.design.model import source_of
from bestrank.study.store import ABOVE_THE_CORE, Store, entry_name


def stored_vocabulary(design: Design, store: Store, at_hand: Vocabulary | None = None) -> Vocabulary:
    name = entry_name("tokenizer", design.model.commit, design.model.tokenizer)
    if name not in store:
        text = (at_hand or source_of(design).vocabulary).tokenizer.to_str()
        store[name] = {"json": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}
    return at_hand or Vocabulary(store[name]["json"].numpy().tobytes().decode())


def stored_lenses(design: Design, store: Store) -> dict[str, Lens]:
    """Each readout's lens, the primary one first."""
    others = {"logit": Lens.identity(), "output": Lens.output()}
    if not (facts := design.lens):
        return others
    path = Path(facts.location)

    def is_unchanged() -> bool:
        return path.is_file() and file_digest(path) == facts.sha256

    name = entry_name("lens", facts.sha256, design.layers, code=code_digest(ABOVE_THE_CORE))
    if (name := store.present_or_kept(name, is_unchanged)) not in store:
        file = read_lens(path)
        if not is_unchanged():
            raise InputError(f"{path}: has changed since the design was frozen. Run the params file again.")
        store[name] = {
            str(n): matrix for n, matrix in file.matrices(design.layers, design.model.n_layers).items()
        }
    return {"jacobian": Lens({int(layer): matrix for layer, matrix in store[name].items()})} | others
