"""The folder of a diffusers pipeline."""

from pathlib import Path

from shardwright.files.text import file_error, parse_json, read_bytes

INDEX = "model_index.json"
DENOISERS = ("transformer", "unet")
_ROLES = ("text_encoder", *DENOISERS, "vae")  # in the order in which they run


def is_pipeline(path: Path) -> bool:
    return path.name == INDEX or (path / INDEX).is_file()


def pipeline_class(path: Path) -> str:
    index = _index(path)
    return str(parse_json(read_bytes(index), index).get("_class_name", ""))


def pipeline_parts(path: Path) -> dict[str, Path]:
    """The folder of each text encoder, denoiser and autoencoder."""
    index = _index(path)
    entries = parse_json(read_bytes(index), index)
    names = sorted(name for name, entry in entries.items() if isinstance(entry, list) and entry and entry[0])
    parts = {name: index.parent / name for role in _ROLES for name in names if name.rstrip("_0123456789") == role}
    if not parts:
        raise file_error(index, f"it lists none of {', '.join(_ROLES)}. Import each model from its own config.json.")
    return parts


def _index(path: Path) -> Path:
    return path if path.name == INDEX else path / INDEX
