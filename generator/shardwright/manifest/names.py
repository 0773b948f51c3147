"""The rules for names. Names become files, classes and attributes, so nothing else may pass for one."""

import builtins
import keyword
import re
from collections.abc import Collection
from importlib.resources import files

from shardwright.manifest.scalars import show

MAX_NAME_LENGTH = 100
MAX_KEY_LENGTH = 400
IDENTIFIER = "[A-Za-z][A-Za-z0-9_]*"
INDEX = "0|[1-9][0-9]{0,8}"

_PACKAGES = {"ttnn", "torch"}
# The modules that can be copied into a generated package, where each is a file, and a global of the meshes' files.
_HELPERS = {file.name.partition(".")[0] for file in (files("shardwright_templates") / "package").iterdir()}
# Importing a mesh's file binds its name in the package's `__init__.py`. These are in lower case.
_PACKAGE_MEMBERS = {*_HELPERS, "for_mesh", "import_module", "meshes", "moduletype", "runtime", "ttnn"}
# `site` and notebooks add builtins of their own, and a name must mean the same everywhere.
_BUILTINS = set(dir(builtins)) - {"copyright", "credits", "display", "exit", "help", "license", "quit"}
_MESH_FILE_GLOBALS = {
    *_HELPERS,
    *("ttnn", "torch", "runtime", "self", "mesh_device", "ccl_manager"),
    *("Module", "ModuleList", "Parameter", "MESH", "CASES"),
}
# What the statements of a generated `forward` can refer to, beside tensors.
RESERVED_VARIABLES = frozenset({*_MESH_FILE_GLOBALS, "block", "float", "forwards", "free_input", "tuple"})


def identifier(name: str) -> str:
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"{show(name)} is longer than the limit of {MAX_NAME_LENGTH} characters")
    if not re.fullmatch(IDENTIFIER, name):
        mended = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")
        advice = f" Try `{mended}`." if re.fullmatch(IDENTIFIER, mended) and not keyword.iskeyword(mended) else ""
        rule = "use ASCII letters, digits and underscores, and begin with a letter"
        raise ValueError(f"{show(name)} cannot be a name: {rule}.{advice}")
    if keyword.iskeyword(name):
        raise ValueError(f"{show(name)} is a Python keyword. Choose another name")
    return name


def _not_among(taken: Collection[str], name: str, why: str) -> str:
    if identifier(name) in taken:
        raise ValueError(f"{show(name)} is taken: {why}. Choose another name")
    return name


def package_name(name: str) -> str:
    return _not_among(_PACKAGES, name, "the generated package imports a library of that name")


def mesh_name(name: str) -> str:
    # A mesh is a file, and some file systems ignore case.
    taken = [name] if name.lower() in _PACKAGE_MEMBERS else []
    return _not_among(taken, name, "the generated package has a member of that name")


def module_name(name: str) -> str:
    _not_among(_BUILTINS, name, "it is a Python builtin")
    return _not_among(_MESH_FILE_GLOBALS, name, "the generated code uses it")


def layer_name(name: str) -> str:
    return name if re.fullmatch(INDEX, name) else identifier(name)


def dotted_name(name: str) -> str:
    first, *others = name[:MAX_KEY_LENGTH].split(".")
    if first.isdigit() or len(name) > MAX_KEY_LENGTH:
        raise ValueError(f"`forward` could not call a layer {show(name)}. Choose another name, and map it in `keys`")
    for part in (first, *others):
        layer_name(part)
    return name


def input_name(name: str) -> str:
    return _not_among(RESERVED_VARIABLES, name, "the generated code uses it")


def key_prefix(key: str) -> str:
    if len(key) > MAX_KEY_LENGTH or not re.fullmatch(r"[\w/:-]+(\.[\w/:-]+)*", key, re.ASCII):
        raise ValueError(f"{show(key)} is not a checkpoint name. Write parts joined by dots, such as `conv_in.weight`")
    return key


def import_path(path: str) -> str:
    parts = path.split(".")
    is_dotted = all(part.isascii() and part.isidentifier() and not keyword.iskeyword(part) for part in parts)
    if len(path) > MAX_KEY_LENGTH or not is_dotted:
        raise ValueError(f"{show(path)} is not an import path. Write one such as `models.tt_dit.layers.module`")
    return path
