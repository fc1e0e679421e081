"""Living in a host's process: forks, exits, small stacks, signals and programs that are too long."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, hotfuse as hf

x = np.ones(4, "f4")
HOURS_TO_RUN = "y = sum(tanh(cast(arange(2 ** 40), f32) * x[0]))"
MINUTES_TO_COMPILE = "_t = x\\n" + "".join(f"_t = softmax(softmax(_t * {n}, 0), 1)\\n" for n in range(9000))
MINUTES_TO_COMPILE += "y = _t"

def in_background(work):
    threading.Thread(target=work, daemon=True).start()

def thread_name(thread):
    try:
        with open(f"/proc/self/task/{thread}/comm") as file:
            return file.read()
    except OSError:
        return ""

def until_hotfuse_has_a_thread():
    while "hotfuse\\n" not in map(thread_name, os.listdir("/proc/self/task")):
        time.sleep(0.01)

def in_a_fork(work):
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if work() else 1)
    assert os.wait()[1] == 0
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they fork, and read /proc")


def survives(source):
    """Runs a program in a process of its own, which must end well and print no complaint."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_forked_during_a_trace_traces_for_itself():
    survives("""
        parent, tracing = os.getpid(), threading.Event()
        @hf.fuse
        def f(x):
            if os.getpid() == parent:
                tracing.set()
                time.sleep(1000)
            return x + 1
        in_background(lambda: f(x))
        tracing.wait()
        in_a_fork(lambda: f(x)[0] == 2)
    """)


def test_a_child_forked_while_dynamo_traces_collects_garbage():
    survives("""
        import gc, torch
        tracing = threading.Event()
        @torch.compiler.assume_constant_result
        def stall():
            tracing.set()
            time.sleep(1000)
        compiled = torch.compile(lambda x: x + stall(), backend="hotfuse")
        in_background(lambda: compiled(torch.ones(2)))
        tracing.wait()
        assert not gc.isenabled()
        in_a_fork(gc.isenabled)
        os._exit(0)
    """)


def test_children_forked_while_a_thread_compiles_and_runs_work():
    survives("""
        large, number = np.ones(1 << 20, "f4"), 0
        def work():
            return hf.evaluate(f"y = x + {number}", x=large)["y"][-1] == number + 1
        def busy():
            global number
            while work():
                number += 1
        in_background(busy)
        for _ in range(20):
            in_a_fork(work)
    """)


# Shutting down lasts long enough for every daemon thread to want the GIL.
SLOW_EXIT = """
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        sys.modules["slow"] = Slow()
"""


def test_exit_while_daemon_threads_trace_compile_and_run():
    survives(f"""{SLOW_EXIT}
        tracing = threading.Event()
        def endless(x):
            while True:
                tracing.set()
                time.sleep(0.001)
        def again_and_again(work):
            while True:
                work()
        double = hf.fuse(lambda x: x * 2)
        in_background(lambda: hf.evaluate(HOURS_TO_RUN, x=x))
        until_hotfuse_has_a_thread()
        in_background(lambda: hf.fuse(endless)(x))
        in_background(lambda: again_and_again(lambda: double(x)))
        in_background(lambda: again_and_again(lambda: hf.fuse(lambda x: x * 3)(x)))
        tracing.wait()
        time.sleep(0.3)
    """)


def test_exit_while_a_daemon_thread_is_in_an_arrays_own_code():
    survives(f"""{SLOW_EXIT}
        exporting = threading.Event()
        class Sleepy(np.ndarray):
            def __dlpack__(self, **options):
                while True:
                    exporting.set()
                    time.sleep(0.001)
        def call():
            hf.fuse(lambda x: x + 1)(x.view(Sleepy))
            exporting.set()
        in_background(call)
        exporting.wait()
    """)


def test_deep_programs_work_on_a_small_stack():
    survives("""
        def chain(x):
            for _ in range(400):
                x = -x.abs()
            return x
        def work():
            results.append(hf.evaluate("y = x" + " * x" * 400, x=x)["y"][0])
            results.append(hf.evaluate("y = " + "abs(" * 100 + "x" + ")" * 100, x=x)["y"][0])
            results.append(hf.fuse(chain)(x)[0])
            results.append("abs" in hf.fuse(chain).explain(x, arch=90))
        results = []
        threading.stack_size(256 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert results == [1, 1, -1, True]
    """)


@pytest.mark.parametrize(
    "call", ["hf.evaluate(HOURS_TO_RUN, x=x)", "hf.evaluate(MINUTES_TO_COMPILE, x=np.ones((96, 160), 'f4'))"]
)
def test_ctrl_c_stops_a_call_and_the_next_works(call):
    survives(f"""
        def press():
            until_hotfuse_has_a_thread()
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        in_background(press)
        try:
            {call}
        except KeyboardInterrupt:
            assert hf.evaluate("y = sum(x)", x=np.ones(1 << 20, "f4"))["y"] == 1 << 20
        else:
            sys.exit("the call ended by itself")
    """)


def test_a_signals_handler_runs_during_a_call_and_may_make_its_own():
    survives("""
        results = []
        def handler(*_):
            results.append(hf.evaluate("y = x + 1", x=x)["y"][0])
            if len(results) == 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            hf.evaluate(HOURS_TO_RUN, x=x)
        except TimeoutError:
            pass
        assert results == [2, 2, 2]
    """)


@pytest.mark.parametrize(
    "call", ["hf.evaluate('y = x' + '.softmax(0)' * 100_000, x=x)", "hf.fuse(endless)(x)"]
)
def test_a_program_that_is_too_long_is_refused_in_little_memory(call):
    survives(f"""
        import resource
        def endless(x):
            while True:
                x = x.softmax(0)
        with open("/proc/self/statm") as file:
            room = int(file.read().split()[0]) * resource.getpagesize() + (400 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            {call}
        except hf.Error as error:
            assert "limit" in str(error), error
        else:
            sys.exit("it was not refused")
    """)


ON_A_TEAM = """
    os.environ["HOTFUSE_THREADS"] = "2"
    import torch
    torch.set_num_threads(3)
    big = torch.arange(2.0**21) % 7
    doubled, wanted = hf.fuse(lambda x: x * 2), (big * 2).numpy()

    def is_right():
        return np.array_equal(doubled(big).numpy(), wanted)

    def has_a_helper():
        return "hotfuse-0\\n" in map(thread_name, os.listdir("/proc/self/task"))
"""


def test_pytorch_s_tensors_take_its_threads_and_other_arrays_hotfuse_s():
    survives(f"""{ON_A_TEAM}
    assert is_right() and not has_a_helper()
    assert np.array_equal(doubled(big.numpy()), wanted)
    while not has_a_helper():
        time.sleep(0.01)
    """)


def test_a_child_does_not_wait_for_the_threads_of_its_parent_s_team():
    survives(f"""{ON_A_TEAM}
    in_a_fork(is_right)
    assert is_right()
    in_a_fork(is_right)
    """)
