import re

import pytest

from tinykiln import computer

#: How a test fails when it needs something that is not published for this computer.
NOT_PUBLISHED = re.compile(
    r"No module named '(tflite_micro|tensorflow|keras|tf_keras|h5py|ai_edge_litert)\w*'"
    r"|Renode is not installed, and its conda package is published only for x86-64 Linux"
    r"|(TensorFlow|LiteRT) is not published for [\w -]+"
)
#: Taken once, since some tests pretend to be on another computer, and must fail if they are wrong.
THIS_SYSTEM = computer.system()


def skipped_if_impossible(report):
    """On x86-64 Linux, where everything can be installed, no test is ever skipped."""
    if THIS_SYSTEM == computer.MAIN_SYSTEM or not report.failed:
        return report
    if found := NOT_PUBLISHED.search(report.longreprtext):
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, f"impossible on {THIS_SYSTEM}: {found[0]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_if_impossible((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_if_impossible((yield))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test is passed by, or leaves anything in, the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYKILN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TINYKILN_LOCKS", str(tmp_path_factory.mktemp("locks")))
        patch.delenv("TINYKILN_BENCH", raising=False)
        yield
