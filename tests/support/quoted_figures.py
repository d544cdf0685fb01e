"""A pytest plug-in: under nbval, a cell fails if the prose after it quotes a figure that this run does not give."""

import functools

import pytest


@functools.cache
def _calls(notebook):
    import npulab as lab
    from npulab.course import build, figures
    from npulab.system import paths

    if notebook.parent != paths.course() or lab.backend != "cpu":
        return {}
    return figures.calls(build.LESSONS / f"{notebook.stem}.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if hasattr(item, "cell_num") and (code := _calls(item.path).get(item.cell_num)):
        client = item.parent.kernel.kc
        reply = client.execute_interactive(code, silent=True, stop_on_error=False, timeout=600)["content"]
        if reply["status"] != "ok":
            item.raise_cell_error(f"{reply['ename']}: {reply['evalue']}")
    return result
