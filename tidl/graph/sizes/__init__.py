"""Open axes: how a network, which is always at one size, follows its inputs to another.

A side that depends on an open axis is an `OpenSide`: an int that also holds its `Formula`. Such
ints lie in tensors' shapes and operations' fields, and whoever does not care sees plain numbers. A
constant that depends on the size has a formula too, in `Network.recipes`.

Readers compute with `Traced` sides, which leave a `Guard` wherever one is compared or made a plain
number. Passes get no such help: they must compare `form(shape)`, not the shape, and take values
only from `Network.fixed`. `Resizer` checks the guards and evaluates the formulas, and the result is
checked like any network, so a side that lost its formula means a refusal.

The planner follows sides too, on a `Tape`, which is far cheaper than formulas and is never saved.
"""
