"""Turns what Triton raises at a launch into a `KernelError` that quotes the learner's line."""

import difflib
import math
import re
from typing import Any

from npulab.errors import Explained, KernelError, Kind, SetupError
from npulab.language import join, tr
from npulab.triton_ascend import causes
from npulab.triton_ascend.advice import with_advice
from npulab.triton_ascend.patches import Call, failed_call
from npulab.triton_ascend.transport import definition_line
from npulab.triton_ascend.worker import TILE_AS_CONDITION
from npulab.usercode.introspection import reachable
from npulab.usercode.location import Location, is_library, quote_caller

MAX_PROGRAMS = 65_535
_FRAMES_SHOWN = 3


def explained(error: Exception) -> KernelError:
    """`error` for a learner. What Triton did not raise is raised again: it is an ordinary Python error."""
    if isinstance(error, KernelError):
        return error
    if (call := failed_call(error)) is None and "Cannot call @triton.jit'd" in str(error):
        advice = tr("Give it a grid in square brackets: kernel[(1,)](...) starts one program.")
        return _error("compile", tr("A kernel is not called like a function."), quote_caller(error), advice)
    if call is None or isinstance(error, Explained):
        raise error
    if "grid should be less than" in str(error):
        return grid_limit(call.grid_size(), quote_caller(error))
    if hasattr(error, "node"):
        return _front_end(error, call)
    if is_refusal(error):
        return _back_end(str(error), call.kernel)
    if isinstance(error, AttributeError) and (message := _unknown_name(error, call.kernel)):
        return KernelError("compile", message)
    if isinstance(error, RecursionError) and (line := _recursive_call(call.kernel)):
        advice = tr("Triton expands every call when it compiles, so use a loop.")
        return _error("compile", tr("A Triton function cannot call itself."), line.quote(), advice)
    problem: str
    if isinstance(call.grid, int):
        problem = tr("The grid must be a tuple: write ({grid},) for {grid} programs.").format(grid=call.grid)
    else:
        problem = f"{type(error).__name__}: {error}".replace("dynamic_func()", f"{call.name}()")
    return _error("compile", tr("Triton refused this launch.") + " " + problem, quote_caller(error))


def _error(kind: Kind, *lines: str) -> KernelError:
    return KernelError(kind, join("\n", lines))


def require_not_interpreted(fn: object) -> None:
    if any(type(each).__name__ == "InterpretedFunction" for each in reachable(fn)):
        raise SetupError(
            tr(
                "This kernel was defined while TRITON_INTERPRET was set. Triton's interpreter would run it, with "
                'none of our checks. Run `del os.environ["TRITON_INTERPRET"]`, and define the kernel again.'
            )
        )


def is_refusal(error: Exception) -> bool:
    """Whether a stage after the front end, such as Huawei's compiler, refused the kernel."""
    return hasattr(error, "stage_name")


def could_abort(error: Exception) -> bool:
    """Whether the worker's refusal was, or forestalled, a failure of native code, which would end the notebook."""
    cause: BaseException | None = error
    while cause and getattr(cause, "error_message", None) != TILE_AS_CONDITION:
        cause = cause.__cause__
    return is_refusal(error) or cause is not None


def grid_limit(grid: tuple[int, ...], quoted: str) -> KernelError:
    product = f"{' × '.join(f'{size:,}' for size in grid)} = " if len(grid) > 1 else ""
    problem = tr("This grid has {product}{programs:,} programs, and Ascend takes at most {most:,}.")
    return _error(
        "grid-limit",
        problem.format(product=product, programs=math.prod(grid), most=MAX_PROGRAMS),
        quoted,
        tr("Launch one program for each core (lab.vector_cores), and loop inside the kernel:"),
        "    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):",
    )


def _line_in(kernel: Any, line: int) -> Location:
    """Triton counts a kernel's lines from its `def`."""
    return Location(kernel.fn.__code__.co_filename, definition_line(kernel.fn) + line - 1)


def _functions(kernel: Any) -> dict[str, Any]:
    """The kernel and the learner's helpers, by their source."""
    kernels: list[Any] = [item for item in reachable(kernel) if isinstance(item, type(kernel))]
    return {each.src: each for each in kernels if not is_library(each.fn.__code__.co_filename)}


def _recursive_call(kernel: Any) -> Location | None:
    functions = _functions(kernel)
    for source, function in functions.items():
        for callee in functions.values():
            use = re.search(
                rf"(?m)^(?!def )[^#\n]*\b{callee.fn.__name__}\(|: .*\b{callee.fn.__name__}\(", source
            )
            if use and any(each is function for each in reachable(callee)):
                return _line_in(function, source.count("\n", 0, use.end()) + 1)
    return None


def _unknown_name(error: AttributeError, kernel: Any) -> str | None:
    """Triton looks up every name before it compiles, so its error has no line."""
    import triton.language as tl

    if not (missing := re.match(r"module '[\w.]+' has no attribute '(\w+)'", str(error))):
        return None
    name = missing[1]
    for source, function in _functions(kernel).items():
        if use := re.search(rf"^[^#\n]*?([\w.]+)\.{name}\b", source, re.MULTILINE):
            modules = {"tl.math": tl.math, "tl": tl} | ({use[1]: error.obj} if error.obj else {})
            known = {each: prefix for prefix, module in modules.items() for each in dir(module)}
            near = [f"{known[each]}.{each}" for each in difflib.get_close_matches(name, known)]
            quoted = _line_in(function, source.count("\n", 0, use.end()) + 1).quote(_line_in(kernel, 1))
            advice = tr("The nearest names: {names}.").format(names=", ".join(near)) if near else ""
            return join("\n", [tr("{name} does not exist.").format(name=f"{use[1]}.{name}"), quoted, advice])
    return None


def _front_end(error: BaseException, call: Call) -> KernelError:
    functions, kernel = _functions(call.kernel), _line_in(call.kernel, 1)
    frames, reason = [], ""
    cause: Any = error
    while cause:  # From the kernel inwards, through its helpers, to the real cause.
        if not hasattr(cause, "node"):
            reason = f"{type(cause).__name__}: {cause}"
        elif cause.src in functions and hasattr(cause.node, "lineno"):
            frames.append(causes.Frame(cause.src, _line_in(functions[cause.src], 1), cause.node.lineno))
        if type(cause).__name__ == "CompileTimeAssertionFailure":
            reason = tr("A static_assert failed.") + f" {cause.error_message}".rstrip()
        else:
            reason = getattr(cause, "error_message", None) or reason
            reason = re.sub(r"(?s)^(\w+)\((['\"])(.*)\2\)$", r"\1: \3", reason).replace("\\n", " ").rstrip()
        cause = cause.__cause__
    quoted = (
        join("\n", dict.fromkeys(each.quote(kernel) for each in frames[-_FRAMES_SHOWN:])) or kernel.quote()
    )
    if frames and (carried := re.search(r"Loop-carried variable (\w+)", reason)):  # Triton names the loop.
        inside = [
            line for line in causes.assignments(frames[-1].source, carried[1]) if line > frames[-1].line
        ]
        quoted = join("\n", [quoted, *(frames[-1].place(line).quote(kernel) for line in inside[:1])])
    if reason == TILE_AS_CONDITION:  # The worker sends it as a plain string.
        reason = tr("The condition is a tile.")
    if "exceeds triton maximum tensor numel" in reason or "TRITON_MAX_TENSOR_NUMEL" in reason:
        advice = tr("A tile may have 1,048,576 elements at most, and Ascend's buffer holds far fewer.")
        return _error("ub-overflow", tr("This tile is too big."), quoted, advice)
    helpers = {_line_in(each, 1): source for source, each in functions.items()}
    tensors = {name for name, value in call.arguments().items() if hasattr(value, "data_ptr")}
    if earlier := next(causes.find(reason, frames, helpers, tensors), ""):
        return _error("compile", tr("Triton could not compile this line."), quoted, earlier)
    return _error("compile", tr("Triton could not compile this line."), with_advice(reason, quoted))


def _back_end(log: str, kernel: Any) -> KernelError:
    places = (Location(file, int(line)) for file, line in re.findall(r'([^\s"(]+)"?:(\d+):\d+', log))
    quoted = next((at for at in places if at.text and not is_library(at.file)), _line_in(kernel, 1)).quote()
    if overflow := re.search(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available", log):
        memory, needed, available = overflow[1].upper(), int(overflow[2]) // 8, int(overflow[3]) // 8
        problem = tr("This kernel needs {needed:,} bytes of {memory}, and {available:,} are available.")
        advice = tr("Use a smaller block. lab.compile_for_npu shows which lines take the room.")
        return _error(
            "ub-overflow", problem.format(needed=needed, memory=memory, available=available), quoted, advice
        )
    # This crashes Triton-Ascend 3.2, which then names no line.
    if "crashed" in log and (moved := re.search(r"(?s)\b(\w+) = tl\.make_block_ptr.*?\b\1 [+-]", kernel.src)):
        line = _line_in(kernel, kernel.src.count("\n", 0, moved.end()) + 1)
        advice = tr("Move it with block = tl.advance(block, (down, across)).")
        return _error("compile", tr("A block pointer takes no + or -."), line.quote(), advice)
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith(("///", "[INFO]"))]
    errors = [line.partition("error: ")[2] for line in lines if "error: " in line] or lines[1:]
    # A failed assertion comes with the path of the machine that built the compiler.
    errors = [re.sub(r"^\S+: /\S+: ", "", line) for line in errors]
    reason = "\n".join(line[:300] for line in dict.fromkeys(errors[:4]))
    return _error("compile", tr("The compiler rejected this kernel."), with_advice(reason, quoted))
