"""The state of Snake between walls."""

import jax

from jaxrl.core.description import record


@record
class ClassicSnakeState:
    """Cells and lengths have the board's dtype, uint8 up to 254 cells."""

    body: jax.Array  # [cells]: 1 at the tail, counting up to `length` at the head; 0 elsewhere
    row: jax.Array  # int16[]: the head's, which is off the board after hitting a wall
    column: jax.Array  # int16[]
    length: jax.Array  # []
    food: jax.Array  # []: a cell, or the number of cells once the board is full
    last_action: jax.Array  # uint8[]: the heading, from 0 for up, clockwise
    step: jax.Array  # int32[]: moves made
