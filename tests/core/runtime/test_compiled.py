from numba.core import caching

from metabelief.core.runtime.compiled import compiled


def double(number):
    return 2 * number


def test_kernels_are_cached():
    assert compiled(double).stats.cache_path


def test_kernels_work_where_no_folder_is_writable(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    kernel = compiled(double)
    assert kernel(21) == 42
    assert kernel.stats.cache_path is None
