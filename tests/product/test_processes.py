"""Fits give the same numbers in threads, in child processes, after Ctrl-C and where nothing can be written."""

import json
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import explirt as ei
from explirt.numerics.threads import Threads
from tests.product import fits
from tests.product.processes import ROOT, run_python


@pytest.fixture(scope="module")
def expected():
    return fits.all_numbers()


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


def test_threads_fit_at_once(expected):
    before = blas_threads()
    with ThreadPoolExecutor(3) as pool:
        answers = [pool.submit(fits.all_numbers) for _ in range(3)]
    for answer in answers:
        assert answer.result() == pytest.approx(expected, rel=1e-9)
    assert blas_threads() == before


def test_blas_is_held_and_let_go_by_different_threads():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from explirt.numerics.threads import Threads

def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

before = counts()
with Threads():
    pass
with ThreadPoolExecutor(1) as pool:
    block = pool.submit(Threads().__enter__).result()
    assert counts() <= {1}
    block.__exit__(None, None, None)
    assert counts() == before
"""
    run_python("-c", code, cwd=ROOT, OPENBLAS_NUM_THREADS="2")


def test_ctrl_c_inside_a_kernel_is_not_a_system_error():
    with pytest.raises(KeyboardInterrupt), Threads():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()


def test_threads_share_one_model():
    model = ei.glmm("y ~ btype + (0 + mode | person)", fits.verbagg())
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda n_jobs: model.fit(n_jobs=n_jobs).scores(), [1, 2, 3])
    for other in others:
        pd.testing.assert_frame_equal(other, first, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # The test runner's own threads.
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_process_fits_after_its_parent(expected, method):
    if method == "fork" and sys.platform != "linux":
        pytest.skip("only Linux forks safely")
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(fits.all_numbers).get(timeout=300) == pytest.approx(expected, rel=1e-9)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("analysis", [fits.mixed, fits.crossed, fits.conditional, fits.diagnostic])
def test_ctrl_c_leaves_the_interpreter_usable(expected, analysis):
    data = fits.verbagg()
    answer, blas, threads = analysis(data), blas_threads(), set(threading.enumerate())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.15, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(2000):
                analysis(data)
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, previous)
    pd.testing.assert_frame_equal(analysis(data), answer, check_exact=True)
    assert blas_threads() == blas
    assert set(threading.enumerate()) <= threads


@pytest.mark.slow
def test_install_where_no_cache_can_be_written(expected, tmp_path):
    # Permissions do not stop root, but a file in the place of each cache folder stops everyone.
    shutil.copytree(ROOT / "explirt", tmp_path / "explirt", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(tmp_path.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    code = "import json, explirt, tests.product.fits as fits; print(json.dumps([explirt.__file__, fits.all_numbers()]))"
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home / "cache"))
    done = run_python("-c", code, cwd=tmp_path, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}", **folders)
    source, numbers = json.loads(done.stdout)
    assert source.startswith(str(tmp_path))
    assert numbers == pytest.approx(expected, rel=1e-9)
    assert set(tmp_path.rglob("*")) == before


def test_a_filter_set_after_the_import_holds_for_the_first_fit():
    code = """
import warnings
import explirt as ei

warnings.simplefilter("ignore")
ei.ConditionalRasch(ei.datasets.load("lsat7")).fit(maxiter=1, progress=False)
"""
    assert run_python("-c", code, cwd=ROOT).stderr == ""
