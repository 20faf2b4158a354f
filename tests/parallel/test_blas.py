from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from nbperc.parallel.blas import limit_blas_threads


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def get_limited_thread_counts():
    with limit_blas_threads():
        return get_thread_counts()


def test_limit_works_from_any_python_thread():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        assert get_limited_thread_counts() == pool.submit(get_limited_thread_counts).result() == {1}
        assert get_thread_counts() == {2}
