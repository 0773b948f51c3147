"""Finds the fields of a config that transformers keeps without reading them, as it does with any that it is given."""

import inspect
import re
import sys
from contextlib import suppress
from typing import Any

from shardwright.importers.config import Config
from shardwright.importers.known_fields import OUTSIDE_DECODER_LAYERS
from shardwright.manifest.scalars import show

_READ_BY_ALL = ("architectures", "model_type", "rope_theta", "rope_scaling", "partial_rotary_factor")
_POSITIONS = "position_embedding_type"  # transformers 4 had relative positions in BERT's family, and 5 has not


def note_fields_read(config: Config, model: Any) -> None:
    """Those that the code of the model or of its config names. `config.warnings` then lists the others."""
    classes = {*(type(module) for module in model.modules()), *type(model.config).__mro__}
    words: set[str] = set()
    for name in {its.__module__ for its in classes if its.__module__.startswith("transformers.")}:
        with suppress(OSError):
            words.update(re.findall(r"\w+", inspect.getsource(sys.modules[name])))
    if _POSITIONS not in words and (positions := config.get(_POSITIONS, Any, None)) not in (None, "absolute"):
        raise config.refusal(
            f"`{_POSITIONS}` is {show(positions)}, and this release of transformers would build the model with "
            "absolute positions. Import it with a release that reads that field."
        )
    config.ignore(*words.intersection(config.entries), *_READ_BY_ALL, *OUTSIDE_DECODER_LAYERS)
