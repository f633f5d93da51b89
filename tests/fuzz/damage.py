"""Damage to numbers, arrays and bytes, drawn from a `random.Random`."""

import math

import numpy as np

EDGES = [2**bits + step for bits in (4, 5, 6, 7, 8, 14, 15, 16, 28, 31, 32) for step in (-1, 0, 1)]
REALS = [0.0, -0.0, -1.0, 0.5, 1.0, 1e-45, 1e-38, 1e-9, 1e9, 3e38, math.inf, -math.inf, math.nan]


def integer(rng, old):
    near = [old + 1, old - 1, old * 2, old // 2, -old, rng.randrange(-1, 5), rng.randrange(161)]
    far = [rng.choice(EDGES), -rng.choice(EDGES), rng.choice([2**63 - 1, -(2**63)])]
    return rng.choice(near * 2 + far)


def real(rng, old):
    return rng.choice([rng.choice(REALS), old * 2.0 ** rng.randint(-40, 40), old * rng.random()])


def times(rng):
    return range(rng.choice([1, 1, 1, 1, 2, 2, 3, 6]))


def damaged(rng, content):
    content = bytearray(content)
    for _ in times(rng):
        at, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 4, 8, 50])
        elsewhere = rng.randrange(len(content) + 1)
        piece = rng.choice([rng.randbytes(size), b"\xff" * size, content[elsewhere:][:size]])
        ends = [at + len(piece)] * 5 + [at, at + 2 * size, len(content)]
        content[at : rng.choice(ends)] = piece
    return bytes(content)


def change_elements(rng, array):
    """In place: one element, or all."""
    flat = array.reshape(-1)
    if flat.size:
        at = rng.randrange(flat.size)
        old = flat[at].item()
        new = real(rng, old) if flat.dtype.kind == "f" else integer(rng, int(old))
        with np.errstate(all="ignore"):
            flat[at if rng.random() < 0.85 else slice(None)] = np.array(fitted(new)).astype(
                flat.dtype
            )


def fitted(number, bits=64):
    half = 1 << (bits - 1)
    return number if isinstance(number, float) else (number + half) % (2 * half) - half
