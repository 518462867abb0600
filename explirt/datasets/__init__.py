"""Public data sets for the examples. Their sources and terms are in ``files/NOTICE``."""

from importlib.resources import files

import pandas as pd

from explirt.errors import require_choice

__all__ = ["load", "names"]

_INDEX_COLUMNS = {
    "verbagg": None,
    "lsat7": None,
    "pisa2006_full": None,
    "pisa2006_replicates": "person",
    "ecpe": None,
    "ecpe_q": "item",
}


def names() -> list[str]:
    """List the data sets that `load` knows."""
    return list(_INDEX_COLUMNS)


def load(name: str) -> pd.DataFrame:
    """Read one of the data sets that come with explirt.

    Parameters
    ----------
    name : str
        ``"verbagg"``
            Verbal aggression, 316 persons by 24 items, long. ``resp`` is no, perhaps or yes (0 to 2) and ``y`` is
            ``resp > 0``. ``btype``, ``situ`` and ``mode`` describe items; ``anger`` and ``male`` describe persons.
        ``"lsat7"``
            Section 7 of the Law School Admission Test, 1,000 persons by 5 items, long.
        ``"pisa2006_full"``
            PISA 2006 reading, 110,236 students in 26 countries, wide: ``person``, ``country``, ``school``,
            ``booklet``, ``weight`` and 28 binary items, missing where the booklet lacks them.
        ``"pisa2006_replicates"``
            The 80 Fay replicate weights (rho 0.5) of the Austrian and Danish students, indexed by person.
        ``"ecpe"``
            The grammar section of an English proficiency examination, 2,922 persons by 28 items, long.
        ``"ecpe_q"``
            Its Q-matrix of three attributes, indexed by item.

    Returns
    -------
    DataFrame
        A new frame on every call.
    """
    require_choice("name", name, _INDEX_COLUMNS)
    with (files(__name__) / "files" / f"{name}.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip", index_col=_INDEX_COLUMNS[name])
