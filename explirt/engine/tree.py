"""The integration tree: which latent dimensions are independent given which others."""

import numpy as np
from scipy import sparse


def eliminate(touches: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Order the dimensions by minimum degree, as a sparse Cholesky factorisation would.

    Parameters
    ----------
    touches : sparse array, shape (sets, D)
        Nonzero where a cell or a factor depends on a dimension. Each such set ends up on one path of the tree.

    Returns
    -------
    number : ndarray of int, shape (1 + D,)
        The new number of each dimension, with 0 for the constant. Ancestors come first, and leaves last.
    parent : ndarray of int, shape (1 + D,)
        By new number: 0 at a root and -1 for the constant.
    """
    shared = (touches.T @ touches).toarray()
    n_dims, linked, left = len(shared), shared > 0, np.ones(len(shared), bool)
    eliminated, neighbours = [], {}
    for _ in range(n_dims):
        # Among equals the dimension with the fewest cells goes deepest, where the nodes are most numerous.
        degree = np.where(left, linked[:, left].sum(axis=1), n_dims + 1)
        chosen = int(np.lexsort((-np.arange(n_dims), np.diag(shared), degree))[0])
        left[chosen] = False
        neighbours[chosen] = np.flatnonzero(linked[chosen] & left)
        linked[np.ix_(neighbours[chosen], neighbours[chosen])] = True
        eliminated.append(chosen)
    above = {d: min(others.tolist(), key=eliminated.index, default=-1) for d, others in neighbours.items()}
    order = sorted(eliminated, key=lambda d: (d not in above.values(), -eliminated.index(d)))
    number, parent = np.zeros(n_dims + 1, np.intp), np.full(n_dims + 1, -1, np.intp)
    number[np.array(order, np.intp) + 1] = np.arange(1, n_dims + 1)
    parent[1:] = [number[above[d] + 1] for d in order]
    return number, parent


def path_to(parent: np.ndarray, node: int, top: int = 0) -> list[int]:
    """List a node and its ancestors, up to but without ``top``."""
    path = []
    while node != top:
        path.append(node)
        node = int(parent[node])
    return path


def depth_of(parent: np.ndarray) -> int:
    """Count the dimensions on the longest path, which sets the cost of a product rule."""
    return max((len(path_to(parent, d)) for d in range(1, len(parent))), default=0)
