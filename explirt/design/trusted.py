"""The part of the formula language that a saved fit may use. Formulas are Python, and a file must not run code."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
from formulaic import Formula
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from explirt.errors import ModelError

_TRANSFORMS = "C I Q bs cc center cr cs exp exp10 exp2 lag log log10 log2 poly scale standardize"
_CONTRASTS = "Treatment Sum Helmert Diff Poly"
_NUMPY = """abs absolute arccos arcsin arcsinh arctan arctanh array cbrt ceil clip cos cosh e exp exp2 expm1 floor
    inf isin isnan log log10 log1p log2 logical_and logical_not logical_or max maximum mean median min minimum
    nan pi power reciprocal round sign sin sinh sqrt square std tan tanh where"""
_MODULES = {"np": set(_NUMPY.split()), "contr": {"SAS", "custom", "diff", "helmert", "poly", "sum", "treatment"}}
_METHODS = {"abs", "between", "clip", "isin", "max", "mean", "median", "min", "round", "std"}
_SYNTAX = (
    *(ast.BinOp, ast.BoolOp, ast.Compare, ast.UnaryOp, ast.operator, ast.boolop, ast.cmpop, ast.unaryop),
    *(ast.Constant, ast.Dict, ast.List, ast.Tuple, ast.Load),
)

# What a formula may call by a bare name, under the names that a file uses.
FUNCTIONS: dict[str, Any] = {name: TRANSFORMS[name] for name in f"{_TRANSFORMS} {_CONTRASTS}".split()}
FUNCTIONS |= {f"np.{name}": getattr(np, name) for name in _NUMPY.split() if callable(getattr(np, name))} | {"abs": abs}


def _offence(node: ast.AST, context: Mapping[str, Any]) -> ast.AST | None:
    """Find the first part of an expression that is not a variable, plain arithmetic or a listed function."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(id=name):
            return node if name in _MODULES or name.startswith("__") else None
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
            return None if name in _MODULES[module] else node
        case ast.Call(func=ast.Attribute(value=ast.Name(id=module))) if module in _MODULES:
            pass
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _METHODS:
            children[0] = owner
        case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS or callable(context.get(name)):
            # formulaic pastes the text of a stateful call into code, between double quotes.
            stateful = hasattr(context.get(name, FUNCTIONS.get(name)), "__is_stateful_transform__")
            if stateful and '"' in ast.unparse(node):
                return node
        case ast.keyword(arg=str(name)) if not name.startswith("_"):
            pass
        case _ if not isinstance(node, _SYNTAX):
            return node
    return next(filter(None, (_offence(child, context) for child in children)), None)


def require_trusted(text: str, context: Mapping[str, Any]) -> None:
    """Refuse bar-free formula text that could run code. Any function in ``context`` must be one of `FUNCTIONS`."""
    terms: Any = Formula(text)
    for factor in (factor for term in terms for factor in term.factors if factor.eval_method.value == "python"):
        tree = ast.parse(sanitize_variable_names(factor.expr, {}, {}).strip(), mode="eval")
        if (node := _offence(tree.body, context)) is not None:
            raise refusal(ast.unparse(node))


def refusal(code: str) -> ModelError:
    """Say that some code has no place in a saved fit."""
    return ModelError(
        f"The formula uses {code!r}, which a saved fit cannot hold, since opening a file must run no code. Only "
        "arithmetic, formulaic's transforms and numpy's elementary functions can be stored. Make it a column of the "
        "frame, and refit."
    )
