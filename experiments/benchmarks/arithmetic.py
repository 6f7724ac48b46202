"""Counts the arithmetic of a program's matrix products and convolutions, through its loops."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def product_flops(function: Callable[..., Any], *arguments: Any) -> int:
    """Multiplications and additions that reach the result. Of branches, the dearest counts.

    XLA's own estimate takes the body of a loop once, however often it runs.
    """
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return _count(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _count(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            total += 2 * equation.outvars[0].aval.size * _terms(equation)
        else:
            inner = [_count(part) for part in jaxprs_in_params(params)]
            total += max(inner, default=0) * (params["length"] if name == "scan" else 1)
    return total


def _terms(equation: Any) -> int:
    """How many products make up one entry of the result."""
    left, right = (operand.aval.shape for operand in equation.invars)
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        return math.prod(left[axis] for axis in numbers[0][0])
    # The gradient of an input pads the smaller output, and products with that padding are not work.
    image = math.prod(left[axis] for axis in numbers.lhs_spec[2:])
    result = math.prod(equation.outvars[0].aval.shape[axis] for axis in numbers.out_spec[2:])
    return math.prod(right) // right[numbers.rhs_spec[0]] * min(image, result) // result
