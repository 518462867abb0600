"""Saved fits: a zip archive of one JSON document and its arrays. Opening one runs no code from it."""

import datetime
import json
import os
import uuid
import zipfile
import zlib
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from explirt import __version__
from explirt.errors import DataError, ModelError

FORMAT_VERSION = 1

# The only classes that an archive can name.
_CLASSES = {
    "glmm": ("explirt.models.results", "GLMMResults"),
    "conditional_rasch": ("explirt.rasch.results", "ConditionalRaschResults"),
    "dcm": ("explirt.dcm.results", "DCMResults"),
    "dcm_posterior": ("explirt.dcm.posterior", "DCMPosterior"),
}


def save(kind: str, state: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a state made of scalars, lists, tuples, dicts, arrays and pandas objects, all or nothing."""
    arrays: list[np.ndarray] = []
    document = {"format": FORMAT_VERSION, "explirt": __version__, "kind": kind, "state": _encode(state, arrays)}
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr("fit.json", json.dumps(document))
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that ``results.save`` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    results
        Of the class that was saved.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read("fit.json"))
            if document["format"] > FORMAT_VERSION:
                raise ModelError(
                    f"{path} was saved by explirt {document['explirt']} in format {document['format']}, and this "
                    f"version reads formats up to {FORMAT_VERSION}. Upgrade explirt."
                )
            module, name = _CLASSES[document["kind"]]
            state = _decode(document["state"], archive)
        return getattr(import_module(module), name)._from_state(state)
    except ModelError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"{path} is truncated, damaged or not a saved explirt fit ({error}). Save it again.") from None


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Turn a value into JSON, where each object is ``{tag: parts}``; arrays are set aside and numbered."""

    def tagged(tag: str, *parts: Any) -> dict[str, Any]:
        return {tag: [_encode(part, arrays) for part in parts]}

    match value:
        case np.datetime64() | datetime.datetime():
            return tagged("timestamp", pd.Timestamp(value).isoformat())
        case datetime.date():
            return tagged("date", value.isoformat())
        case np.timedelta64() | datetime.timedelta():
            return tagged("timedelta", pd.Timedelta(value).isoformat())
        case pd.Period():
            return tagged("period", str(value), value.freqstr)
        case uuid.UUID() | Decimal():
            return tagged("decimal" if isinstance(value, Decimal) else "uuid", str(value))
        case bytes():
            return tagged("bytes", value.hex())
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(part, arrays) for part in value]
        case tuple():
            return tagged("tuple", *value)
        case dict():
            return tagged("dict", list(value), list(value.values()))
        case pd.Interval():
            return tagged("interval", value.left, value.right, value.closed)
        case np.ndarray() if value.dtype != object:
            arrays.append(value)
            return {"array": [len(arrays) - 1]}
        case pd.Categorical():
            return tagged("categorical", value.codes, value.categories, value.ordered)
        case pd.arrays.NumpyExtensionArray() if value.dtype.kind != "O":
            return _encode(np.asarray(value), arrays)
        case np.ndarray() | pd.api.extensions.ExtensionArray():
            # pandas 2 would warn that it infers a type for an extension array of objects.
            plain = np.asarray(value) if type(value) is pd.arrays.NumpyExtensionArray else value
            codes, labels = pd.factorize(plain)
            return tagged("labels", codes.astype(np.int32), list(labels))
        case pd.MultiIndex():
            return tagged("multiindex", [value.get_level_values(level) for level in range(value.nlevels)])
        case pd.Index():
            return tagged("index", value.array, value.name)
        case pd.Series():
            return tagged("series", value.array, value.index, value.name)
        case pd.DataFrame():
            return tagged("frame", [column.array for _, column in value.items()], value.index, value.columns)
    raise ModelError(
        f"A value of type {type(value).__name__} cannot be saved. Convert it to numbers or text and refit."
    )


def _labels(codes: np.ndarray, labels: list[Any]) -> Any:
    values = pd.Series(labels, dtype=None if labels else object)
    return (values.convert_dtypes() if (codes < 0).any() else values).array.take(codes, allow_fill=True)


_BUILDERS: dict[str, Any] = {
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": pd.Period,
    "uuid": uuid.UUID,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "tuple": lambda *parts: parts,
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "interval": pd.Interval,
    "categorical": pd.Categorical.from_codes,
    "labels": _labels,
    "multiindex": pd.MultiIndex.from_arrays,
    "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "frame": lambda columns, index, names: pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1),
}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(part, archive) for part in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    if tag == "array":
        with archive.open(f"{parts[0]}.npy") as member:
            return np.load(member, allow_pickle=False)
    return _BUILDERS[tag](*_decode(parts, archive))
