"""Configural, metric and scalar invariance: one formula fitted with ever more item parameters equal across groups."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from explirt.data.frames import as_pandas, code_labels, get_column
from explirt.design.design import Design
from explirt.design.table import label_text
from explirt.errors import DataError, DataWarning, ModelError, listing
from explirt.formula import ParsedFormula, parse_formula
from explirt.inference.comparison import Nesting, lr_test
from explirt.models.glmm import glmm


@dataclass(frozen=True, repr=False)
class Invariance:
    """A sequence of models, each tested against the one before.

    Attributes
    ----------
    fits : dict
        The results of ``"configural"``, ``"metric"`` and ``"scalar"``. Without ``load()`` there is no metric model,
        since the loadings are equal already.
    table : DataFrame
        A row for each: ``df_modelwc``, ``llf``, the information criteria, and the test's ``statistic``, ``df_diff``,
        ``pvalue`` and ``reference``. A small p-value speaks against that row's level of invariance.
    """

    fits: dict[str, Any]
    table: pd.DataFrame

    def __repr__(self) -> str:
        return str(self.table.drop(columns=["sabic", "hqic"]).to_string(na_rep=""))


def invariance(
    formula: str,
    data: Any,
    by: str,
    *,
    anchors: Sequence[Any] | None = None,
    n_quad: int | str = "auto",
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Invariance:
    """Test whether items measure alike in several groups (Meredith, 1993).

    The configural model gives each group its own item parameters. The metric model holds the loadings equal and
    frees the groups' variances. The scalar model also holds the intercepts or thresholds equal and frees the groups'
    means. The first group keeps mean 0 and variance 1, and correlations are always free in each group.

    Parameters
    ----------
    formula : str
        The model for one group, such as ``"y ~ 0 + item + (load(item) | person)"``. It must not mention ``by``.
    data : DataFrame
    by : str
        The column of groups.
    anchors : list, optional
        The items that are held equal, for partial invariance; all by default. Each factor needs some.
    n_quad, cov_type, cov_kwds, n_jobs, progress
        As in `GLMM.fit`. The tests are corrected for sampling weights and for the clusters of ``cov_type``.
    **options
        As in `glmm`, but for ``fixed`` and ``equal``. Asymptotes and other covariates' effects stay equal.

    Returns
    -------
    Invariance
        Its ``table`` of tests and its ``fits``. An item that is free in each group is named as in
        ``item_by_country[i3:AUT]``.
    """
    frame, parsed, item = as_pandas(data), parse_formula(formula), options.get("item") or "item"
    thresholds = options.pop("thresholds", None) or []
    thresholds = [thresholds] if isinstance(thresholds, str) else list(thresholds)
    regression = options.pop("latent_regression", None)
    groups, items = (code_labels(get_column(frame, name, role)) for name, role in ((by, "by="), (item, "item=")))
    _require_one_group_model(parsed, by, item, thresholds, regression, options)
    if len(groups[1]) < 2:
        raise DataError(f"Column {by!r}, named in by=, has fewer than two groups. Check the filter that made the data.")
    is_anchor = _read_anchors(anchors, items[1])
    free, held = f"{item}_by_{by}", item if is_anchor.all() else f"{item}_or_{by}"
    columns = {held: _split_items(items, groups, is_anchor), free: _split_items(items, groups, is_anchor & False)}
    frame = frame.assign(**{name: values for name, values in columns.items() if name != item})
    steps = {"scalar": (held, held), "metric": (held, free), "configural": (free, free)}
    if not (loaded := any(bar.loadings for bar in parsed.bars)):
        del steps["metric"]
    fits: dict[str, Any] = {}
    for step, (slopes, intercepts) in steps.items():
        covariates = [regression, f"C({by})" * (step == "scalar")]
        # Only a model knows which groups have complete rows.
        unlinked = fits["scalar"].model.recipe.terms[0].by_levels[1:] if loaded and step == "configural" else []
        with warnings.catch_warnings():  # Each group's own intercepts stand in for its mean.
            warnings.filterwarnings("ignore", r"gr\(by=.*leaves their means equal", DataWarning)
            if fits:  # The first model has said so.
                warnings.filterwarnings("ignore", r".* rows were dropped", DataWarning)
            model = glmm(
                _rewrite(parsed, by, item, slopes, intercepts),
                frame,
                thresholds=[intercepts if name == item else name for name in thresholds] or None,
                latent_regression=" + ".join(filter(None, covariates)) or None,
                fixed={f"sd[*,{label_text(group)}]": 1.0 for group in unlinked},
                **options,
            )
        _require_linked(model.design, is_anchor[items[0]] & (items[0] >= 0))
        fits[step] = model.fit(n_quad, cov_type, cov_kwds, n_jobs=n_jobs, progress=progress)
    fits = dict(reversed(fits.items()))
    return Invariance(fits, _tabulate(fits))


def _mention(name: str) -> re.Pattern[str]:
    """Match a column in formula text, bare or in ``C()``."""
    return re.compile(rf"\bC\(\s*{name}\s*\)|(?<![\w.'\"]){name}(?![\w.'\"(])")


def _require_one_group_model(
    parsed: ParsedFormula, by: str, item: str, thresholds: list[str], regression: str | None, options: dict[str, Any]
) -> None:
    if not (by.isidentifier() and item.isidentifier()):
        raise ModelError(f"The columns {by!r} and {item!r} go into formulas. Rename them with letters, digits and _.")
    if given := [name for name in ("fixed", "equal") if name in options]:
        raise ModelError(f"invariance() sets the constraints itself, so it cannot take {given[0]}=. Use anchors=.")
    if by in thresholds or _mention(by).search(f"{parsed.text} {regression or ''}"):
        raise ModelError(f"The model already uses {by!r}. Give the model for one group; the groups' terms are added.")
    if len({bar.grouping for bar in parsed.bars}) != 1 or any(bar.by for bar in parsed.bars):
        raise ModelError(
            "invariance() needs random effects for the person alone, without gr(). Write the three models."
        )
    if item not in thresholds and not _mention(item).search(parsed.fixed):
        raise ModelError(f"The items have no intercepts to compare. Put {item!r} in the fixed part or in thresholds=.")
    loadings = [loading.formula for bar in parsed.bars for loading in bar.loadings]
    if loadings and not all(bar.loadings for bar in parsed.bars):
        raise ModelError("invariance() needs load() in every bar term or in none. Write the three models.")
    if not all(_mention(item).search(text) for text in loadings):
        raise ModelError(f"The items have no loadings of their own to compare. Write load({item}).")


def _read_anchors(anchors: Any, items: pd.Index) -> np.ndarray:
    if anchors is None:
        return np.ones(len(items), bool)
    chosen = pd.Index(list(anchors) if pd.api.types.is_list_like(anchors) else [anchors]).unique()
    if len(unknown := chosen[~chosen.isin(items)]):
        raise DataError(f"The anchors {listing(unknown)} are not items. The items are {listing(items)}.")
    if len(chosen) < 2:
        raise ModelError("One anchor only links the groups' scales, and leaves nothing to test. Give two or more.")
    return np.asarray(items.isin(chosen))


def _require_linked(design: Design, anchored: np.ndarray) -> None:
    """Refuse a factor that no anchor measures; ``anchored`` marks rows of the frame."""
    cells = np.unique(design.cells.codes[anchored[design.table.rows]])
    for term, columns in zip(design.recipe.terms, design.columns, strict=True):
        linked = term.factor_of[columns[cells].indices]
        if loose := [term.factors[k] for k in np.setdiff1d(term.factor_of, linked)]:
            raise ModelError(f"No anchor measures {listing(loose)}, so the groups' scales are not linked. Add some.")


def _split_items(
    items: tuple[np.ndarray, pd.Index], groups: tuple[np.ndarray, pd.Index], is_anchor: np.ndarray
) -> pd.Categorical:
    """Make each item that is not an anchor a separate item in each group."""
    labels = [
        label_text(item if anchored else (item, group))
        for item, anchored in zip(items[1], is_anchor, strict=True)
        for group in groups[1]
    ]
    position, distinct = pd.factorize(np.array(labels, object))
    codes = position.reshape(len(is_anchor), -1)[items[0], groups[0]]
    # A row without a group keeps a code, so that it is dropped in the name of the user's own column.
    return pd.Categorical.from_codes(np.where(items[0] < 0, -1, codes), distinct)


def _rewrite(parsed: ParsedFormula, by: str, item: str, slopes: str, intercepts: str) -> str:
    """Put other columns for the item in the fixed part and in load(), and give each group its covariance matrix."""

    def renamed(text: str, column: str) -> str:
        return text if column == item else _mention(item).sub(column, text)

    terms = [renamed(parsed.fixed, intercepts), *(f"offset({code})" for code in parsed.offsets)]
    for bar in parsed.bars:
        left, grouping = bar.text[:-1].rsplit("|", 1)
        terms.append(f"{renamed(left, slopes)}| gr({grouping.strip()}, by={by}))")
    return f"{parsed.text.partition('~')[0]}~ {' + '.join(terms)}"


def _tabulate(fits: dict[str, Any]) -> pd.DataFrame:
    rows = {name: {"df_modelwc": fit.df_modelwc, "llf": fit.llf, **fit.info_criteria()} for name, fit in fits.items()}
    for (_, full), (name, restricted) in pairwise(fits.items()):
        if full.model.chart.priors:
            nesting = Nesting("irregular", "estimates under priors do not maximise the likelihood")
        else:
            nesting = Nesting("interior", scaling=full._lr_scaling(restricted))
        test = lr_test(full, restricted, nesting)
        rows[name] |= {"statistic": test.statistic, "df_diff": test.df, "pvalue": test.pvalue}
        rows[name]["reference"] = test.reference
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="model")).fillna({"reference": ""})
