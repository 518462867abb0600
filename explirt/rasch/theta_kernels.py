"""Kernels for the persons' side of the model, which sees the items only through gamma.

P(r | theta) is proportional to gamma_r exp(r theta) under every model here. ``log_gamma`` has a row for each stratum,
with minus infinity at the scores that cannot occur.
"""

import numpy as np

from explirt.numerics.jit import kernel

Array = np.ndarray

_REACH = 8.5  # Standard deviations that the grid covers on each side.
_SPACING = 0.8  # In posterior SDs. The trapezoidal rule's error for a normal integrand is then 1e-13.


@kernel
def _score_distribution(log_gamma: Array, theta: float, p: Array) -> tuple[float, float]:
    """Fill ``p`` with P(r | theta), and return its mean and variance."""
    largest, total, mean, variance = -np.inf, 0.0, 0.0, 0.0
    for r in range(len(p)):
        largest = max(largest, log_gamma[r] + r * theta)
    for r in range(len(p)):
        exponent = log_gamma[r] + r * theta - largest
        p[r] = np.exp(exponent) if exponent > -700 else 0.0
        total += p[r]
    for r in range(len(p)):
        p[r] /= total
        mean += r * p[r]
    for r in range(len(p)):
        variance += (r - mean) ** 2 * p[r]
    return mean, variance


@kernel
def solve_theta(log_gamma: Array, stratum: Array, score: Array, weighted: bool, theta: Array, se: Array) -> None:
    """Solve r = k1, or Warm's r - k1 + k3 / (2 k2) = 0, by Newton steps that stay within a bracket."""
    p = np.empty(log_gamma.shape[1])
    for c in range(len(score)):
        below, above, at = -np.inf, np.inf, 0.0
        for _ in range(200):
            k1, k2 = _score_distribution(log_gamma[stratum[c]], at, p)
            residual, slope = score[c] - k1, k2
            if weighted:
                k3, k4 = 0.0, -3 * k2**2
                for r in range(len(p)):
                    k3, k4 = k3 + (r - k1) ** 3 * p[r], k4 + (r - k1) ** 4 * p[r]
                residual, slope = residual + k3 / (2 * k2), max(k2 - (k4 * k2 - k3**2) / (2 * k2**2), k2 / 10)
            below, above = (at, above) if residual > 0 else (below, at)
            step = min(max(residual / slope, -2.0), 2.0)
            if abs(step) < 1e-11 or above - below < 1e-11:
                break
            at = at + step if below < at + step < above else (below + above) / 2
        theta[c], se[c] = at, 1 / np.sqrt(k2)


@kernel
def peak_information(log_gamma: Array) -> Array:
    """Return each stratum's highest test information, which says how narrow a posterior can be."""
    p, peaks = np.empty(log_gamma.shape[1]), np.zeros(len(log_gamma))
    for s in range(len(log_gamma)):
        for step in range(-12, 13):
            peaks[s] = max(peaks[s], _score_distribution(log_gamma[s], 0.5 * step, p)[1])
    return peaks


@kernel
def _grid(log_gamma: Array, peak: float, mean: float, sd: float, spacing: float) -> tuple[Array, Array, Array]:
    """Return equally spaced standard normal nodes z, P(z, r) by score and node, and k1 and k2 by node."""
    spacing /= np.sqrt(1 + sd**2 * max(peak, 1.0))
    half = int(_REACH / spacing)
    z, p = np.empty(2 * half + 1), np.empty(len(log_gamma))
    joint, cumulants = np.empty((len(p), len(z))), np.empty((2, len(z)))
    for q in range(len(z)):
        z[q] = (q - half) * spacing
        cumulants[0, q], cumulants[1, q] = _score_distribution(log_gamma, mean + sd * z[q], p)
        prior = spacing * np.exp(-(z[q] ** 2) / 2) / np.sqrt(2 * np.pi)
        for r in range(len(p)):
            joint[r, q] = prior * p[r]
    return z, joint, cumulants


@kernel
def _normal_likelihood(
    log_gamma: Array, peaks: Array, stratum: Array, score: Array, share: Array, mean: float, sd: float, slopes: Array
) -> tuple[float, float, float, float, float, float]:
    """Return a group's log-likelihood, gradient and information in mean and SD, and fill in the cells' ``slopes``."""
    value = by_mean = by_sd = mean_mean = mean_sd = sd_sd = 0.0
    for c in range(len(score)):
        if c == 0 or stratum[c] != stratum[c - 1]:
            z, joint, cumulants = _grid(log_gamma[stratum[c]], peaks[stratum[c]], mean, sd, _SPACING)
        total = g0 = g1 = h0 = h1 = h2 = 0.0
        for q in range(len(z)):
            mass, residual = joint[score[c], q], score[c] - cumulants[0, q]
            curvature = mass * (residual**2 - cumulants[1, q])
            total, g0, g1 = total + mass, g0 + mass * residual, g1 + mass * residual * z[q]
            h0, h1, h2 = h0 + curvature, h1 + curvature * z[q], h2 + curvature * z[q] ** 2
        g0, g1 = g0 / total, g1 / total
        slopes[c, 0], slopes[c, 1] = g0, g1
        value, by_mean, by_sd = value + share[c] * np.log(total), by_mean + share[c] * g0, by_sd + share[c] * g1
        mean_mean += share[c] * (g0 * g0 - h0 / total)
        mean_sd += share[c] * (g0 * g1 - h1 / total)
        sd_sd += share[c] * (g1 * g1 - h2 / total)
    return value, by_mean, by_sd, mean_mean, mean_sd, sd_sd


@kernel
def fit_normals(
    log_gamma: Array,
    peaks: Array,
    first_cell: Array,
    stratum: Array,
    score: Array,
    share: Array,
    estimates: Array,
    information: Array,
    slopes: Array,
) -> None:
    """Move each group's finite row of ``estimates``, a mean and an SD, to its maximum; NaN if none is reached.

    A study of ranks solves tens of thousands of these problems in two unknowns, so the Newton steps are compiled here
    and not left to the shared optimiser. With theta = mean + sd z, an SD of 0 is an ordinary point.
    """
    for g in range(len(estimates)):
        mean, sd = estimates[g, 0], estimates[g, 1]
        if not np.isfinite(mean):
            continue
        own = slice(first_cell[g], first_cell[g + 1])
        best, step_mean, step_sd = -np.inf, 0.0, 0.0
        estimates[g, 0] = estimates[g, 1] = np.nan
        for _ in range(300):
            value, u, v, a, b, d = _normal_likelihood(
                log_gamma, peaks, stratum[own], score[own], share[own], mean + step_mean, sd + step_sd, slopes[own]
            )
            if not value > best - 1e-9:
                step_mean, step_sd = step_mean / 2, step_sd / 2
                continue
            best, mean, sd = value, mean + step_mean, sd + step_sd
            smallest = (a + d) / 2 - np.hypot((a - d) / 2, b)
            shift = max(-2 * smallest, 0.0) + 1e-12
            determinant = (a + shift) * (d + shift) - b * b
            step_mean, step_sd = ((d + shift) * u - b * v) / determinant, ((a + shift) * v - b * u) / determinant
            length = np.hypot(step_mean, step_sd)
            if length < 1e-7 or (smallest > -1e-9 and u * step_mean + v * step_sd < 1e-16):
                estimates[g, 0], estimates[g, 1] = mean, sd
                information[g, 0, 0], information[g, 0, 1], information[g, 1, 0], information[g, 1, 1] = a, b, b, d
                break
            shrink = min(1.0, (0.5 + abs(sd) / 2) / length)
            step_mean, step_sd = shrink * step_mean, shrink * step_sd


@kernel
def draw_theta(
    log_gamma: Array, peaks: Array, estimates: Array, group: Array, stratum: Array, score: Array, draws: Array
) -> None:
    """Turn uniform ``draws`` into posterior ones, for persons sorted by group, stratum and score."""
    for n in range(len(score)):
        mean, sd = estimates[group[n], 0], estimates[group[n], 1]
        moved = n == 0 or group[n] != group[n - 1] or stratum[n] != stratum[n - 1]
        if moved:
            z, joint, _ = _grid(log_gamma[stratum[n]], peaks[stratum[n]], mean, sd, _SPACING / 8)
        if moved or score[n] != score[n - 1]:
            cumulative = np.cumsum(joint[score[n]])
        for k in range(draws.shape[1]):
            target, q, last = draws[n, k] * cumulative[-1], 0, len(z) - 1
            while q < last:
                middle = (q + last) // 2
                q, last = (middle + 1, last) if cumulative[middle] <= target else (q, middle)
            inside = (cumulative[q] - target) / joint[score[n], q]
            draws[n, k] = mean + sd * (z[q] + (0.5 - inside) * (z[1] - z[0]))
