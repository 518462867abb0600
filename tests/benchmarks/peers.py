"""Fits by other programs, at their defaults and with standard errors. Reading and reshaping are not timed."""

import shutil
import subprocess
import sys

_R = """
if (!requireNamespace("{package}", quietly = TRUE)) quit()
suppressMessages(library({package}))
long <- read.csv("data.csv", stringsAsFactors = TRUE, colClasses = c(person = "factor"))
if ("{package}" %in% c("mirt", "TAM")) {{
  wide <- matrix(NA_integer_, nlevels(long$person), nlevels(long$item), dimnames = list(NULL, levels(long$item)))
  wide[cbind(as.integer(long$person), as.integer(long$item))] <- long$y
  domain <- as.integer(long$domain[match(levels(long$item), long$item)])
  first <- match(levels(long$person), long$person); country <- long$country[first]; weight <- long$weight[first]
}}
with_errors <- function(fit) {{ tam.se(fit); -fit$deviance / 2 }}
cat("ready\\n"); flush(stdout())
printed <- capture.output(seconds <- system.time(llf <- as.numeric({call}))[["elapsed"]])
cat(seconds, format(llf, nsmall = 3), format(packageVersion("{package}")), "\\n")
"""
_PYTHON = """
import importlib.metadata, time, pandas, {package}
long = pandas.read_csv("data.csv")
wide = long.pivot(index="person", columns="item", values="y").to_numpy(int) if "{package}" == "mirt" else None
print("ready", flush=True)
start = time.perf_counter()
llf = {call}
print(time.perf_counter() - start, float(llf), importlib.metadata.version("{package}"))
"""
_QUIET = "control = list(progress = FALSE)"
_FACTORS = "mirt.model(structure(1 * outer(domain, 1:5, '=='), dimnames = list(NULL, LETTERS[1:5])), COV = 1 - diag(5))"
_GLMM = ("PyPI", "glmm", "glmm.fit(long, '{formula}', 'binomial').loglik")
_TMB = ("R", "glmmTMB", "logLik(glmmTMB({formula}, long, binomial))")


def _mirt(arguments, function="mirt"):
    return "R", "mirt", f"logLik({function}(wide, {arguments}, SE = TRUE, verbose = FALSE))"


def _tam(arguments, function="tam.mml"):
    return "R", "TAM", f"with_errors({function}(wide, {arguments}))"


# For each workload its peers, the fastest first.
PEERS = {
    "textbook": [_mirt("1, '2PL'")],
    "likert": [("PyPI", "mirt", "mirt.fit_mirt(wide, 'GRM').log_likelihood"), _mirt("1, 'graded'")],
    "twopl": [("PyPI", "mirt", "mirt.fit_mirt(wide, '2PL').log_likelihood"), _tam(_QUIET, "tam.mml.2pl")],
    "bifactor": [_mirt("domain, itemtype = 'graded'", "bfactor")],
    "correlated": [_mirt(f"{_FACTORS}, 'graded', method = 'MHRM'")],
    "explanatory": [_GLMM, _TMB],
    "survey": [_tam(f"formulaY = ~country, dataY = data.frame(country), {_QUIET}")],
    "pisa": [_tam(f"group = as.integer(country), pweights = weight, {_QUIET}")],
    "tree": [_TMB],
    "crossed": [_GLMM, _TMB],
    "item_bank": [_TMB],
    "schools": [_TMB],
}


def run(peer, formula, folder, cap, python=sys.executable):
    """Fit ``data.csv`` in a folder. Return the seconds, the log-likelihood and the version; None if not installed.

    A fit that is stopped at ``cap`` seconds, or fails, has no log-likelihood.
    """
    source, package, call = peer
    command = ["Rscript", "-e", _R] if source == "R" else [python, "-c", _PYTHON]
    command[2] = command[2].format(package=package, call=call.replace("{formula}", formula))
    if not shutil.which(command[0]):
        return None
    with subprocess.Popen(command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if not process.stdout.readline():
            return None
        try:
            output = process.communicate(timeout=cap)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            return cap, None, "(stopped)"
    if process.returncode:
        return float("nan"), None, "(failed)"
    seconds, llf, version = output.split()[-3:]
    return float(seconds), float(llf), version
