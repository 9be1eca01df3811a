"""Finding a model's files, in a folder, in the cache of the Hugging Face Hub, or on the Hub."""

import mmap
import os
import re
from pathlib import Path, PurePosixPath

from .._errors import TextError

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
OR_DO_WITHOUT = "To match on wording alone, give model=None, or model = false in a config."
# How ONNX writes that a tensor lies in another file: the key "location", then the name's length.
_EXTERNAL = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")


def find_model(model: str | os.PathLike[str]) -> tuple[Path, Path]:
    folder = Path(model).expanduser()
    if isinstance(model, str) and not folder.is_dir() and not model.startswith(("/", ".", "~")):
        return _in_hub_cache(model) or _download(model)
    if files := _in_folder(folder):
        return files
    raise TextError(f"{folder} is no folder with {_TOKENIZER} and one of {', '.join(_WEIGHTS)}.")


def _in_folder(folder: Path) -> tuple[Path, Path] | None:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    return (folder / _TOKENIZER, weights) if weights and (folder / _TOKENIZER).is_file() else None


def _in_hub_cache(model: str) -> tuple[Path, Path] | None:
    """A download asks the hub for news even of a file that it has, so look here first."""
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(model, _TOKENIZER)
    except ValueError as error:
        raise TextError(f"The model {model!r} is neither a folder nor a hub id.") from error
    files = _in_folder(Path(tokenizer).parent) if isinstance(tokenizer, str) else None
    if files and all((files[1].parent / name).is_file() for name in _external_weights(files[1])):
        return files
    return None


def _external_weights(graph: Path) -> list[str]:
    """The files beside it that a large model keeps its weights in."""
    if not graph.stat().st_size:
        return []
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = {data[each.end() : each.end() + ord(each[1])] for each in _EXTERNAL.finditer(data)}
    return sorted(name.decode() for name in names if re.fullmatch(rb"\w[\w.:-]*", name))


def _download(model: str) -> tuple[Path, Path]:
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True  # its variable is read on import, which may be past
    try:
        tokenizer = Path(hf_hub_download(model, _TOKENIZER))
        for name in _WEIGHTS:
            try:
                graph = Path(hf_hub_download(model, name))
            except errors.RemoteEntryNotFoundError:
                continue
            for external in _external_weights(graph):
                hf_hub_download(model, PurePosixPath(name).with_name(external).as_posix())
            return tokenizer, graph
    except Exception as error:  # the hub's, the network's or the disk's
        raise TextError(
            f"The model {model!r} is not on disk, and downloading it failed with "
            f"{type(error).__name__}. Check its name and the network, or name a folder that has "
            f"it. {OR_DO_WITHOUT}"
        ) from error
    raise TextError(f"The model {model!r} has none of {', '.join(_WEIGHTS)}. Name an ONNX export.")
