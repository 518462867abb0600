"""What the checks of monotonicity, non-intersection and item ordering share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from explirt.errors import DataWarning, ModelError, listing, warn
from explirt.inference.summary import Summary
from explirt.mokken.scores import Scores, ratio

MIN_VIOLATION = 0.03
# The crit index was calibrated with one-sided tests at this level.
CONFIDENCE = 0.95
CRITICAL_Z = float(special.ndtri(CONFIDENCE))

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class Check:
    """The outcome of checking one assumption.

    Attributes
    ----------
    violations : DataFrame
        A row per difference in the wrong direction that exceeds ``min_violation``, with its ``size``, its test
        ``statistic`` and whether that is ``significant`` (one-sided, 5%).
    min_violation : float
    min_size : int or None
        The smallest rest-score group; None if the check uses no groups.
    """

    title: str
    _table: pd.DataFrame
    violations: pd.DataFrame
    min_violation: float
    min_size: int | None

    def summary_frame(self) -> pd.DataFrame:
        """Sum up the violations by item.

        Returns
        -------
        DataFrame
            The item's ``H``; the ``comparisons`` made and ``violations`` found; ``violation_rate``, their ratio; the
            sizes as ``max_violation``, ``sum_violations`` and ``sum_per_comparison``; ``max_statistic``; how many are
            ``significant``; and ``crit``, which is harmless below 40 and serious above 80.
        """
        return self._table.copy()

    def __repr__(self) -> str:
        facts = {"Violations": len(self.violations), "Counted when above": self.min_violation}
        shown = self._table[["H", "comparisons", "violations", "max_violation", "significant", "crit"]]
        return Summary(self.title, facts, {"Items": shown}).as_text()


def warn_unchecked(check: Check) -> None:
    """Keep an item that had nothing to be compared from looking as if it had passed."""
    table = check.summary_frame()
    if len(unchecked := table.index[table["comparisons"] == 0]):
        warn(
            f"The items {listing(unchecked)} were not checked: the sample is too small, or its scores too alike, for "
            f"rest-score groups of at least {check.min_size} persons that can be compared. Lower min_size.",
            DataWarning,
        )


def require_violation_size(min_violation: Any) -> float:
    if not (pd.api.types.is_number(min_violation) and 0 <= min_violation < np.inf):
        raise ModelError(f"min_violation={min_violation!r} is not valid. Give a number, 0 or more, such as 0.03.")
    return float(min_violation)


def sign_test(one_way: np.ndarray, other_way: np.ndarray) -> np.ndarray:
    """Molenaar's normal approximation to the sign test of two discordant counts."""
    k, n = np.minimum(one_way, other_way), one_way + other_way
    b = ((2 * k + 1 - n) ** 2 - 10 * n) / (12 * n)
    return np.abs(np.sqrt(2 * k + 2 + b) - np.sqrt(2 * n - 2 * k + b))


def gather(parts: list[Columns]) -> Columns:
    """Join batches of violations; unless a batch says which are significant, its statistics are normal."""
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    found.setdefault("significant", found["statistic"] > CRITICAL_Z)
    return found


def label_violations(scores: Scores, found: Columns) -> pd.DataFrame:
    """Replace the positions in the columns that end in ``item`` or ``step`` with the user's labels."""
    columns: dict[str, Any] = dict(found)
    for name, values in found.items():
        if name.endswith("item"):
            columns[name] = pd.Categorical.from_codes(values, scores.items)
        elif name.endswith("step"):
            columns[name] = scores.categories[values + 1]
    return pd.DataFrame(columns)


def tally(scores: Scores, found: Columns, comparisons: np.ndarray) -> pd.DataFrame:
    """Charge each violation to its item, or to both of its items, and compute crit (Molenaar and Sijtsma, 2000)."""
    charged = [found[name] for name in ("item", "easier_item", "harder_item") if name in found]
    items = np.concatenate(charged)

    def reduce(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.zeros(scores.n_items)
        operation.at(result, items, np.tile(values.astype(float), len(charged)))
        return result

    h, count = scores.covariances.h(1), np.bincount(items, minlength=scores.n_items)
    largest, total = reduce(np.maximum, found["size"]), reduce(np.add, found["size"])
    statistic, significant = reduce(np.maximum, found["statistic"]), reduce(np.add, found["significant"])
    crit = (
        50 * (0.3 - h)
        + np.sqrt(count)
        + 100 * largest
        + 10 * np.sqrt(total)
        + 5 * statistic
        + 10 * np.sqrt(significant)
        + ratio(100 * count + 1000 * total + 100 * significant, comparisons)
    )
    crit = np.where(count > 0, np.floor(crit).clip(0), 0)
    columns = {
        "H": h,
        "comparisons": comparisons.astype(np.int64),
        "violations": count,
        "violation_rate": ratio(count, comparisons),
        "max_violation": largest,
        "sum_violations": total,
        "sum_per_comparison": ratio(total, comparisons),
        "max_statistic": statistic,
        "significant": significant.astype(np.int64),
        # A t statistic is infinite when a whole group differs by the same amount.
        "crit": crit.astype(np.int64) if np.isfinite(crit).all() else crit,
    }
    return pd.DataFrame(columns, scores.items)
