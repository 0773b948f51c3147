"""Recovers a checkpoint's tensors from a save of format 1, so that they load under a plan that stores them otherwise.

Such a save has no description of its tensors, only a hash of each layer's. But the release that wrote it had few
conversions. They are listed here, each with the text that was hashed and with its inverse, and the combination that
gives the saved hash is the one that was used. This file describes the past: no change of plan ever changes it.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Any

import torch
import ttnn

from .._checkpoint import Shape
from . import members
from .reading import Found
from .uploads import whole_of

Tensors = dict[str, torch.Tensor]
Axes = tuple[int, ...]

_MAX_VARIANTS = 5  # of one layer's weights, whose order is searched for
_PRECISIONS = ("BFLOAT8_B", "BFLOAT16", "FLOAT32")
_HEADS = ("qkv_weight", "qkv_bias", "q_norm_weight", "k_norm_weight")
_ATTENTION = (*_HEADS, *(f"prompt_{name}" for name in _HEADS), "o_weight", "o_bias", "prompt_o_weight", "prompt_o_bias")
_FOLDED = {
    "query_weight": 'vae.query_weight(taken["to_q.weight"], taken["to_k.weight"])',
    "query_bias": 'vae.query_bias(taken["to_q.bias"], taken["to_k.weight"], taken["to_k.bias"])',
    "output_weight": 'vae.output_weight(taken["to_v.weight"], taken["to_out.0.weight"])',
    "output_bias": 'vae.output_bias(taken["to_v.bias"], taken["to_out.0.weight"], taken["to_out.0.bias"])',
}


class Unlike(Exception):
    """The save is not of this layer."""


@dataclass(frozen=True)
class _Form:
    text: str
    dim: int | None  # that the mesh splits
    invert: Callable[[torch.Tensor], Tensors]


def recover(root: Any, hashes: Mapping[str, str], files: Mapping[str, Path]) -> dict[str, Found]:
    """`hashes` and `files` are by their paths from `root`. All is checked here, and read again when it is loaded."""
    found: dict[str, Found] = {}
    unread = set(files)
    for prefix, layer in members.generated_layers(root):
        own = {name.removeprefix(prefix): file for name, file in files.items() if name.startswith(prefix)}
        own = {name: file for name, file in own.items() if "." not in name}
        if not layer.CHECKPOINT.tensors:
            continue
        children = [(name, hashes.get(f"{prefix}{name}.")) for name in members.generated_children(layer)]
        for read in _readers(layer, own, hashes.get(prefix), children):
            found |= {prefix + key: Found(key, partial(_one, read, key)) for key in read() if prefix + key not in found}
        unread -= {prefix + name for name in own}
    if unread or found.keys() != root._table.entries.keys():
        raise Unlike
    return found


def _one(read: Callable[[], Tensors], key: str) -> torch.Tensor:
    return read()[key]


def _readers(
    layer: Any, files: Mapping[str, Path], saved_hash: str | None, children: list[tuple[str, str | None]]
) -> list[Callable[[], Tensors]]:
    mesh, saved = tuple(layer.mesh_device.shape), {name: ttnn.load_tensor(file) for name, file in files.items()}
    _check_precision(layer, saved)
    splits = [axes for axes in ((), (0,), (1,), (0, 1)) if all(mesh[axis] > 1 for axis in axes)]

    def options(names: Sequence[str]) -> Iterator[list[tuple[tuple[Any, ...], Callable[[], Tensors]]]]:
        for axes in splits:
            chips = math.prod(mesh[axis] for axis in axes)
            for forms in product(*(_forms(layer, name, tuple(saved[name].shape), chips) for name in names)):
                yield [
                    (_description(name, saved[name], form, axes, mesh), partial(_read, files[name], form, axes, mesh))
                    for name, form in zip(names, forms, strict=True)
                ]

    variants = _variants(list(files))
    if len(variants) <= _MAX_VARIANTS:
        for order in permutations([list(options(names)) for names in variants]):
            for choice in product(*order):
                parameters = [parameter for variant in choice for parameter in variant]
                described = (mesh, [description for description, _ in parameters], children)
                if hashlib.sha256(repr(described).encode()).hexdigest()[:16] == saved_hash:
                    return [read for _, read in parameters]
    raise Unlike


def _check_precision(layer: Any, saved: Mapping[str, ttnn.Tensor]) -> None:
    """A norm's plan chooses its dtype. Elsewhere a finer one means that `weight_dtype` has changed."""
    if any(len(shape) > 1 for shape in layer.CHECKPOINT.tensors.values()):
        then, now = (
            min((_PRECISIONS.index(tensor.dtype.name) for tensor in tensors.values()), default=0)
            for tensors in (saved, members.parameters(layer))
        )
        if then < now:
            raise Unlike


def _variants(names: Sequence[str]) -> list[list[str]]:
    """Parameters in the order in which they were hashed. Shapes that split them otherwise each had a labelled set."""
    for order in (_ATTENTION, _FOLDED):
        if set(names) <= set(order):
            return [[name for name in order if name in names]]
    by_label: dict[str, list[str]] = {}
    for name in sorted(names, reverse=True):  # weights came before biases
        by_label.setdefault(name.partition("_")[2], []).append(name)
    return list(by_label.values())


def _description(name: str, saved: ttnn.Tensor, form: _Form, axes: Axes, mesh: Shape) -> tuple[Any, ...]:
    text, shape = form.text, list(saved.shape)
    mesh_axes: list[int | None] = [None] * len(shape)
    if axes and form.dim is not None:
        shape[form.dim] *= mesh[axes[-1]]
        mesh_axes[form.dim] = axes[-1]
        if len(axes) == 2:
            other = int(form.dim == 0)
            text, mesh_axes[other] = f"runtime.fold({text}, dim={form.dim}, into={other}, parts={mesh[0]})", 0
            shape[other] *= mesh[0]
    return f"self.{name}", text, tuple(shape), tuple(mesh_axes), saved.dtype.name.lower(), saved.layout.name.lower()


def _read(file: Path, form: _Form, axes: Axes, mesh: Shape) -> Tensors:
    return form.invert(whole_of(ttnn.load_tensor(file), [form.dim if axis in axes else None for axis in (0, 1)], mesh))


def _forms(layer: Any, name: str, local: Shape, chips: int) -> Iterator[_Form]:
    shapes = layer.CHECKPOINT.tensors

    def whole(dim: int) -> Shape:
        return tuple(size * chips if index == dim else size for index, size in enumerate(local))

    if "to_q.weight" in shapes:
        if name in _FOLDED:
            text = _FOLDED[name] if name.endswith("weight") else f"runtime.pad_to({_FOLDED[name]}, {local})"
            yield _Form(text, None, partial(_unfolded, name))
    elif "q_proj.weight" in shapes:
        if name in _ATTENTION:
            yield from _attention_forms(layer, name, whole)
    elif (key := name.partition("_")[0].replace("gamma", "weight")) in shapes:
        rank = len(shapes["weight"])
        if rank == 1:
            yield from _norm_forms(key, shapes[key][0], whole)
        elif rank == 4 == len(local):
            yield from _conv_forms(key, shapes[key], whole, chips)
        elif rank == 2 == len(local):
            yield from _linear_forms(_taken(key), shapes[key], whole, lambda tensor: {key: tensor})


def _norm_forms(key: str, size: int, whole: Callable[[int], Shape]) -> Iterator[_Form]:
    if len(whole(0)) == 2:
        shape = whole(1)
        scales = {1.0, math.sqrt(size / shape[1])}  # an RMS norm made up for its padding
        for offset, scale in product((0, 1), scales):
            text = _taken(key) + (".add(1)" if offset else "") + ("" if scale == 1 else f".mul({scale})")
            yield _Form(f"runtime.pad_to({text}, {shape})", 1, partial(_unscaled, key, size, scale, offset))
        return
    invert = partial(_unscaled, key, size, 1.0, 0)
    yield _Form(f"runtime.pad_to({_taken(key)}, {whole(3)})", 3, invert)
    yield _Form(f"{_padded(_taken(key), (size,), (math.prod(whole(2)),))}.reshape({whole(2)})", 2, invert)


def _unscaled(key: str, size: int, scale: float, offset: int, tensor: torch.Tensor) -> Tensors:
    return {key: _cropped(tensor.flatten(), (size,)) / scale - offset}


def _linear_forms(
    text: str, shape: Shape, whole: Callable[[int], Shape], name: Callable[[torch.Tensor], Tensors]
) -> Iterator[_Form]:
    if len(shape) == 1:
        yield _Form(f"runtime.pad_to({text}, {whole(1)})", 1, lambda row: name(_cropped(row.flatten(), shape)))
        return
    for dim in (0, 1):
        yield _Form(_padded(f"{text}.T", shape[::-1], whole(dim)), dim, lambda matrix: name(_cropped(matrix.T, shape)))


def _conv_forms(key: str, shape: Shape, whole: Callable[[int], Shape], chips: int) -> Iterator[_Form]:
    share = -(-shape[0] // chips)

    def in_whole_tiles(padded: Shape) -> str:
        even = _padded(_taken(key), shape, (chips * share, *shape[1:]))
        shares = (chips, padded[0] // chips, *padded[1:])
        return f"runtime.pad_to({even}.unflatten(0, {(chips, share)}), {shares}).flatten(0, 1)"

    def from_whole_tiles(tensor: torch.Tensor) -> Tensors:
        shares = _cropped(tensor.unflatten(0, (chips, -1)), (chips, share, *shape[1:]))
        return {key: _cropped(shares.flatten(0, 1), shape)}

    if key == "weight":
        for dim in (0, 1):
            yield _Form(_padded(_taken(key), shape, whole(dim)), dim, lambda tensor: {key: _cropped(tensor, shape)})
        yield _Form(in_whole_tiles(whole(1)), 1, from_whole_tiles)
    else:
        row, first = whole(3), (whole(3)[3] // chips,)
        yield _Form(f"runtime.pad_to({_taken(key)}, {row})", 3, partial(_unscaled, key, shape[0], 1.0, 0))
        text = f"runtime.pad_to({in_whole_tiles(first)}, {row})"
        yield _Form(text, 3, lambda tensor: from_whole_tiles(_cropped(tensor.flatten(), first)))


def _attention_forms(layer: Any, name: str, whole: Callable[[int], Shape]) -> Iterator[_Form]:
    """Each chip must hold the heads that it held when they were saved."""
    heads, shapes = layer.heads, layer.CHECKPOINT.tensors
    sizes = ("heads", "kv_heads", "head_dim", "chips", "padded_heads")
    layout = f"head_layout.HeadLayout({', '.join(f'{size}={getattr(heads, size)}' for size in sizes)})"
    stream = "add_" if name.startswith("prompt_") else ""
    part, _, leaf = name.removeprefix("prompt_").rpartition("_")

    def true_heads(tensor: torch.Tensor, order: Sequence[int | None]) -> torch.Tensor:
        places = [order.index(head) for head in sorted({head for head in order if head is not None})]
        return tensor.reshape(len(order), -1, *tensor.shape[1:])[places, : heads.head_dim].flatten(0, 1)

    if part == "qkv":
        keys = [f"{stream}{projection}_proj.{leaf}" for projection in "qkv"]
        orders = (heads.query_order, heads.kv_order, heads.kv_order)
        rows = [len(order) * heads.padded_head_dim for order in orders]

        def separate(fused: torch.Tensor) -> Tensors:
            pieces = fused.unflatten(0, (heads.chips, -1)).split([count // heads.chips for count in rows], 1)
            parts = zip(keys, pieces, orders, strict=True)
            return {key: true_heads(piece.flatten(0, 1), order) for key, piece, order in parts if key in shapes}

        text = f"padding.fuse_qkv({', '.join(_taken(key) if key in shapes else 'None' for key in keys)}, {layout})"
        yield from _linear_forms(text, (sum(rows), *shapes.get(keys[0], ())[1:]), whole, separate)
    elif part == "o" and (key := f"{stream}o_proj.{leaf}") in shapes:
        yield from _linear_forms(_taken(key), shapes[key], whole, lambda tensor: {key: tensor})
        if leaf == "weight":
            text = f"padding.pad_output({_taken(key)}, {layout})"
            padded = (shapes[key][0], heads.padded_heads * heads.padded_head_dim)
            yield from _linear_forms(
                text, padded, whole, lambda matrix: {key: true_heads(matrix.T, heads.query_order).T}
            )
    elif (key := f"{stream}{part}.weight") in shapes:
        scale = (heads.head_dim / heads.padded_head_dim) ** 0.5
        for offset, argument in enumerate(("", ", unit_offset=True")):
            text = f"padding.pad_norm({_taken(key)}, {layout}{argument})"
            yield _Form(text, None, partial(_unscaled, key, heads.head_dim, scale, offset))


def _unfolded(name: str, tensor: torch.Tensor) -> Tensors:
    """The decoder's attention multiplies its projections in pairs, so one of each pair can be the identity."""
    side, _, leaf = name.partition("_")
    kept, plain = ("to_q", "to_k") if side == "query" else ("to_out.0", "to_v")
    if leaf == "weight":
        return {f"{kept}.weight": tensor.T, f"{plain}.weight": torch.eye(len(tensor))}
    return {f"{kept}.bias": tensor.flatten(), f"{plain}.bias": torch.zeros(tensor.numel())}


def _taken(key: str) -> str:
    return f'taken["{key}"]'


def _padded(text: str, shape: Shape, padded: Shape) -> str:
    return text if shape == padded else f"runtime.pad_to({text}, {padded})"


def _cropped(tensor: torch.Tensor, shape: Shape) -> torch.Tensor:
    """Anything but zeros beyond `shape` shows that the saved layer was a larger one."""
    kept = tensor[tuple(map(slice, shape))]
    if kept.shape != shape or kept.count_nonzero() != tensor.count_nonzero():
        raise Unlike
    return kept
