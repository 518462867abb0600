"""The arrays that the kernels read and write."""

from typing import NamedTuple

import numpy as np

# What a pass computes beside the log-likelihood.
VALUE, POSTERIOR, GRADIENT, INFORMATION = 0, 1, 2, 3


class Rows(NamedTuple):
    """The data. Persons with the same rows and responses are one *pattern*; rows of the same design share a *cell*.

    A cell is a list of *terms* ``lambda_k``. A pattern's *profile* has a term for each *slot*, a cell of Theta that
    is not structurally zero. Each term is a constant plus *entries*: values times the engine's coefficients.
    """

    start: np.ndarray  # Pattern p has the rows start[p] to start[p + 1], ordered by their deepest dimension.
    profile: np.ndarray  # By pattern.
    mirror: np.ndarray  # By pattern: bits that reflect its nodes, so that errors of quasi-random rules cancel.
    cell: np.ndarray  # By row.
    outcome: np.ndarray  # By row: a line of the family's table.
    cell_dim: np.ndarray  # The deepest dimension that a cell touches.
    cell_start: np.ndarray  # Its terms.
    term_factor: np.ndarray
    term_start: np.ndarray  # A term's entries.
    entry_index: np.ndarray
    entry_value: np.ndarray
    own_index: np.ndarray  # By outcome: the coefficients that are its tau.
    slot_start: np.ndarray  # By factor.
    slot_dim: np.ndarray  # 0 for the mean.
    slot_free: np.ndarray  # Whether the slot has entries.
    parent: np.ndarray  # By dimension; 0 at a root, and -1 for dimension 0, the constant.
    factor_dim: np.ndarray  # The deepest dimension that a factor touches.
    first_slot_term: int
    n_slots: int
    n_factors: int
    n_dims: int


class Grid(NamedTuple):
    """A rule's nodes. A *level* of the tree holds its own nodes once for each node of its parent.

    Node ``j * width + i`` of a level lies under node i of its parent. Nodes 0 to 7 are the parent of every root.
    """

    parent: np.ndarray  # By level; -1 at a root.
    start: np.ndarray  # Its first node.
    size: np.ndarray
    above: np.ndarray  # The first node of its parent.
    width: np.ndarray  # The size of its parent.
    last_dim: np.ndarray  # Level v owns the dimensions after last_dim[v] up to last_dim[v + 1].
    factors: np.ndarray  # Levels by factors: 2 if a row or the prior uses it, 1 if only the information does.
    z: np.ndarray  # Dimensions by nodes; line 0 is 1.
    log_weight: np.ndarray  # Includes z^2 / 2, which undoes the rule's own density.
    n_levels: int
    laplace: int  # 1 if the only node is the mode.


class Job(NamedTuple):
    """One pass over the data at one point."""

    family: int  # The address of the family's kernel.
    term: np.ndarray  # The value of each term.
    table: np.ndarray
    weight: np.ndarray  # By pattern.
    modes: np.ndarray  # Patterns by 1 + D: where to start, and on return the modes.
    want: int
    tolerance: float  # For the mode, in posterior SDs.
    slack: float  # The drift below which the gradient holds the nodes still.
    at_mode: int  # 1 to maximise over u in place of integrating.
    by_pattern: int  # 1 to keep each pattern's gradient apart.
    n_active: int  # The information covers the coefficients below this number.
    use_slots: int  # 1 if those include the slots'.
    n_lead: int  # Element (i, j), i <= j, of the information lies at near[i] + j if j < n_lead, else far[i] + j.
    near: np.ndarray
    far: np.ndarray


class Work(NamedTuple):
    """Scratch space for one thread."""

    affine: np.ndarray  # Factors by 1 + D: theta = affine (1, z).
    affine_pull: np.ndarray  # The derivative of the objective in it.
    root: np.ndarray  # The curvature of the log posterior, then its triangular root, then the matrix E.
    bend: np.ndarray  # The curvature in the factors.
    line: np.ndarray  # A few vectors, by factor or dimension.
    first_row: np.ndarray  # By level.
    row_at: np.ndarray  # Where a row's derivatives lie in `derivatives`.
    row_bend: np.ndarray  # By row: the weight of f'' in the objective, then E times the row's slopes.
    derivatives: np.ndarray
    theta: np.ndarray  # Factors by nodes.
    theta_pull: np.ndarray
    eta: np.ndarray
    value: np.ndarray
    joint: np.ndarray  # By node: the log integrand, then the weight given the parent's node.
    posterior: np.ndarray
    mass: np.ndarray  # By node: the weight of the log integrand in the objective.


class Features(NamedTuple):
    """Scratch space for the information. A level's *features* are the coefficients and slots in its subtree."""

    n_keys: np.ndarray  # By level.
    key: np.ndarray  # Levels by features: a coefficient, or the number of coefficients plus a slot.
    link: np.ndarray  # Levels by features: the position in the parent's list.
    position: np.ndarray  # By key, for the level at hand.
    held_count: np.ndarray  # The features and the profile for which `local` holds a sum.
    held_key: np.ndarray
    held_profile: np.ndarray
    room: np.ndarray  # By level: the most features, padded.
    local_at: np.ndarray
    local: np.ndarray
    score_at: np.ndarray
    score: np.ndarray  # For each level, features by nodes, then the means given the parent's nodes.
    image: np.ndarray  # V times the scores, for crossed effects.
    tile: np.ndarray
    touch: np.ndarray  # Three lines of whole numbers that describe the features of one row.
    touch_value: np.ndarray
    n_coefs: int


class Output(NamedTuple):
    """What one chunk of patterns adds up to."""

    loglik: np.ndarray  # By pattern.
    gradient: np.ndarray  # One line, or one for each pattern.
    information: np.ndarray
    drift: np.ndarray  # The weighted sum of how much the value depends on where the nodes are.
    weights: np.ndarray  # Patterns by nodes.
    affine: np.ndarray  # Patterns by the first 1 + K lines of `Work.affine`.


class Inverse(NamedTuple):
    """The conditional covariance V of the crossed effects, laid out as the information is."""

    values: np.ndarray
