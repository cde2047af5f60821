"""A pytest plugin that keeps the run-time checks of annotations cheap.

jaxtyping's import hook puts `jaxtyping.jaxtyped` on every function. Left alone, that compiles a new
checker each time a nested function is defined, and checks each of an inner loop's million calls,
which together take longer than the tests. Here a definition has one checker. In each test it sees
the first calls with each combination of argument types, and a share of the later ones. Even
telling those combinations apart is slow, so of a busy function only a share of calls is looked at.
"""

import dataclasses
import inspect
from collections import defaultdict
from functools import partial, update_wrapper, wraps
from types import FunctionType

import jaxtyping
from jaxtyping import jaxtyped

FIRST_CALLS, BUSY = 10, 500
every = 1
calls, all_calls = defaultdict(int), defaultdict(int)
checkers = {}


def pytest_addoption(parser):
    explanation = f"after a function's first {FIRST_CALLS} calls, check annotations on one in N"
    # A prime, so that it does not keep step with a loop over heads or layers.
    parser.addoption("--check-every", type=int, default=37, metavar="N", help=explanation)


def pytest_configure(config):
    global every
    every = config.getoption("check_every")


def pytest_runtest_setup():
    calls.clear()
    all_calls.clear()


def _call(function, /, *arguments, **keywords):
    __tracebackhide__ = True
    return function(*arguments, **keywords)


def checker_of(function, typechecker):
    """`checker(function, …)` makes a checked call, of any function from the same definition."""
    # Annotations in quotes are looked up in the globals.
    call = update_wrapper(FunctionType(_call.__code__, function.__globals__), function)
    signature = inspect.signature(function)
    callee = inspect.Parameter("_callee", inspect.Parameter.POSITIONAL_ONLY)
    call.__signature__ = signature.replace(parameters=[callee, *signature.parameters.values()])
    return jaxtyped(call, typechecker=typechecker)


def checked(function, typechecker):
    """A function, or a dataclass's constructor, with its annotations enforced."""
    if inspect.isclass(function):
        if dataclasses.is_dataclass(function) and not hasattr(function.__init__, "__wrapped__"):
            function.__init__ = checked(function.__init__, typechecker)
        return function

    definition = id(function.__code__)  # Code objects of different classes can be equal.
    if definition not in checkers:
        checkers[definition] = checker_of(function, typechecker)
    checker = checkers[definition]

    @wraps(function)
    def wrapper(*arguments, **keywords):
        __tracebackhide__ = True
        all_calls[definition] = count = all_calls[definition] + 1
        if count > BUSY and count % every:
            return function(*arguments, **keywords)
        kind = (definition, *map(type, arguments), *keywords, *map(type, keywords.values()))
        calls[kind] = count = calls[kind] + 1
        if count <= FIRST_CALLS or count % every == 0:
            return checker(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return wrapper


jaxtyping.jaxtyped = lambda *, typechecker: partial(checked, typechecker=typechecker)
