"""A kernel compiles and goes on, whatever the state of the disk cache."""

import importlib.util
import sys

import numba
import pytest
from numba.core import caching

from pairscore import cache
from pairscore.kernels import jit

SOURCE = """
from pairscore.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Imports the same file anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "doubling.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "doubling", module)
        spec.loader.exec_module(module)
        return module.double

    return load


def came_from_disk(double):
    assert double(21) == 42
    return bool(double.stats.cache_hits)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_truncated_cache_file_is_replaced(fresh_kernel, tmp_path, pattern):
    assert not came_from_disk(fresh_kernel())
    (damaged,) = tmp_path.rglob(pattern)
    damaged.write_bytes(damaged.read_bytes()[:40])
    assert not came_from_disk(fresh_kernel())
    assert came_from_disk(fresh_kernel())


def refuse(*_):
    raise PermissionError("read-only file system")


def test_with_no_writable_folder_it_compiles_and_says_so(fresh_kernel, monkeypatch, caplog):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    jit._warn_of_no_cache.cache_clear()
    assert not came_from_disk(fresh_kernel())
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_a_failed_save_does_not_stop_the_kernel(fresh_kernel, monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "save", refuse)
    assert not came_from_disk(fresh_kernel())


def test_a_change_in_an_imported_kernel_file_is_noticed(fresh_kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "jit.py"))
    found = []
    for imported in ("first", "first", "second"):
        (tmp_path / "jit.py").write_text(imported)
        jit._digest.cache_clear()
        found.append(came_from_disk(fresh_kernel()))
    assert found == [False, True, False]


def test_a_verdict_does_not_outlive_the_code_that_it_judged(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(
        sys.modules["pairscore.kernels"].__spec__, "submodule_search_locations", [str(tmp_path)]
    )
    monkeypatch.setattr(cache, "_code_digest", cache._code_digest.__wrapped__)
    (tmp_path / "head.py").write_text("right")
    assert cache.cached_verdict(("head",), lambda: True)
    assert cache.cached_verdict(("head",), lambda: False)
    (tmp_path / "head.py").write_text("wrong")
    assert not cache.cached_verdict(("head",), lambda: False)
