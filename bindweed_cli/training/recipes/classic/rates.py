"""Darknet's learning rate policies."""

import math
from collections.abc import Callable

from bindweed_cli.darknet.cfg import Section


def rate_schedule(net: Section) -> Callable[[int], float]:
    """Return the rate at each iteration, as a cfg's [net] section sets it."""
    base, power = net.number("learning_rate", 0.001), net.number("power", 4)
    burn_in = net.integer("burn_in", 0, least=0)
    policy = _policy(net, base, power)
    return lambda iteration: base * (iteration / burn_in) ** power if iteration < burn_in else policy(iteration)


def _policy(net: Section, base: float, power: float) -> Callable[[int], float]:
    last = max(1, net.integer("max_batches", 0, least=0))
    match net.word("policy", "constant"):
        case "constant":
            return lambda _: base
        case "steps":
            steps, scales = net.numbers("steps"), net.numbers("scales")
            if not steps or len(steps) != len(scales):
                raise net.error("policy", "policy=steps needs steps= and scales=, with as many values each.")
            return lambda t: base * math.prod(scale for step, scale in zip(steps, scales, strict=True) if step <= t)
        case "step":
            scale, step = net.number("scale", 1), net.integer("step", 1)
            return lambda t: base * scale ** (t // step)
        case "poly":
            return lambda t: base * max(0, 1 - t / last) ** power
        case "exp":
            gamma = net.number("gamma", 1)
            return lambda t: base * gamma**t
        case "sigmoid":
            gamma, step = net.number("gamma", 1), net.integer("step", 1)
            return lambda t: base * (1 + math.tanh(gamma * (step - t) / 2)) / 2
        case "sgdr":
            least = net.number("learning_rate_min", 0.00001)
            first, growth = net.integer("sgdr_cycle", last), net.integer("sgdr_mult", 2)
            return lambda t: least + (base - least) * (1 + math.cos(math.pi * _cycle_share(t, first, growth))) / 2
        case other:
            raise net.error(
                "policy",
                f"policy={other} is not supported. These are: constant, steps, step, poly, exp, sigmoid, sgdr.",
            )


def _cycle_share(iteration: int, length: int, growth: int) -> float:
    while iteration > length:
        iteration, length = iteration - length, length * growth
    return iteration / length
