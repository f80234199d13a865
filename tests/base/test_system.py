import os
import subprocess
import sys
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tfspk.base import system
from tfspk.base.errors import UserError
from tfspk.base.system import fit_libraries_to_quota, require_full_install, usable_cores

STORED = Path(__file__).parents[1] / "stored" / "2"
V1 = "4:memory:/docker/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/\n"


def v1_quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Simulates a host with 64 cores and these control groups, and an empty environment."""

    def host(memberships, files):
        for name, text in {**files, "memberships": memberships}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.rstrip() + "\n")

    monkeypatch.setattr(system, "_CGROUPS", tmp_path)
    monkeypatch.setattr(system, "_OWN_CGROUPS", tmp_path / "memberships")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    return host


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/a/b:c", {"a/cpu.max": "200000 50000", "a/b:c/cpu.max": "max 100000"}, 4),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "200000 100000"}, 2),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 64),
        (V1, v1_quota("cpu", "-1"), 64),
        (V1, v1_quota("cpu", "200000"), 2),  # Docker mounts a container's own group as the root.
        (V1, v1_quota("cpu", "-1") | v1_quota("cpu/docker/a", "500000"), 5),
    ],
)
def test_the_usable_cores_follow_the_tightest_quota(host, memberships, files, cores):
    host(memberships, files)
    assert usable_cores() == cores


def test_without_control_groups_the_affinity_counts_and_nothing_is_set(host):
    before = dict(os.environ)
    fit_libraries_to_quota()
    assert (usable_cores(), os.environ) == (64, before)


@pytest.mark.parametrize(("own", "threads"), [({}, 3), ({"OPENBLAS_NUM_THREADS": "2"}, 2)])
def test_a_loaded_blas_follows_the_quota_unless_the_user_chose(host, own, threads):
    host("0::/", {"cpu.max": "300000 100000"})
    os.environ.update(own)
    if not threadpool_info():
        pytest.skip("Apple's BLAS has no setting for its threads")
    with threadpool_limits(2):
        fit_libraries_to_quota()
        assert {pool["num_threads"] for pool in threadpool_info()} == {threads}


def test_onnx_runtime_and_litert_follow_the_quota(host, monkeypatch):
    from ai_edge_litert import interpreter

    import tfspk
    from tfspk.embedding.runtimes import onnx_session

    host("0::/", {"cpu.max": "300000 100000"})
    session = onnx_session((STORED / "export.onnx").read_bytes())
    assert session.get_session_options().intra_op_num_threads == 3

    asked, real = [], interpreter.Interpreter
    monkeypatch.setattr(
        interpreter, "Interpreter", lambda **options: asked.append(options) or real(**options)
    )
    tfspk.load(STORED.with_name("1") / "export.tflite").embed(STORED.with_name("1") / "first.wav")
    assert [options["num_threads"] for options in asked] == [3]


def printed_under_quota(cores, script):
    """By a new Python on a simulated host with 64 cores, which has loaded no library yet."""
    start = f"""
from tfspk.base import system
system._visible_cores, system._cpu_quotas = lambda: 64, lambda: [{cores}]
system.fit_libraries_to_quota()
"""
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    printed = subprocess.check_output([sys.executable, "-c", start + script], env=environment)
    return list(map(int, printed.split()))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Apple's BLAS has no setting for its threads")
def test_a_blas_that_loads_later_follows_the_quota():
    script = """
import scipy.linalg, threadpoolctl
print(*{pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
"""
    assert printed_under_quota(0.5, script) == [1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_both_of_tensorflows_pools_follow_the_quota():
    script = """
import os, tensorflow as tf
before = len(os.listdir("/proc/self/task"))
tf.function(tf.matmul)(tf.ones([300, 300]), tf.ones([300, 300]))
print(len(os.listdir("/proc/self/task")) - before)
"""
    (started,) = printed_under_quota(21, script)
    assert 2 * 21 <= started <= 2 * 21 + 5


def test_a_missing_package_comes_with_the_install_command():
    require_full_install("Reading", "json")
    with pytest.raises(UserError, match=r"^Packing needs absent, which .* -m pip install "):
        require_full_install("Packing", "json", "absent")
