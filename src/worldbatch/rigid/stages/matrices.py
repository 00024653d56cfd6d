"""Sparse symmetric matrices over the dofs, with one pattern for all worlds of a block.

The pattern is that of the kinematic tree, plus whatever the block's constraints tie together. An
entry that only another world needs holds an exact zero, so no world changes another's bits.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.algebra import ONE
from worldbatch.rigid.tables import Data, Model

_LEAST_PIVOT = f32(1e-4)  # of the mass matrix's diagonal, where rounding has lost a pivot


@stage
def row_start(dof: int) -> int:
    return (dof * (dof + 1)) >> 1


@stage
def find_pattern(model: Model, data: Data) -> None:
    """List the entries that the factor of the Hessian fills."""
    for entry in range(len(data.filled)):
        data.filled[entry] = model.dof_related[entry]
    for index in range(data.acting[0]):
        row = data.acting_row[index]
        _tie(data, model.row_dof, model.row_start[row], model.row_start[row + 1])
    for group in range(data.acting[1]):
        _tie(data, data.link_dof, data.link_start[group], data.link_start[group + 1])
    for dof in range(len(data.qvel) - 1, -1, -1):
        first = row_start(dof)
        count = 0
        for column in range(dof):
            data.filled_column[first + count] = column
            count += data.filled[first + column]
        data.filled_count[dof] = count
        _tie(data, data.filled_column, first, first + count)


@stage
def _tie(data: Data, dofs: BlockArray[int], first: int, end: int) -> None:
    """Tie the last of some ascending dofs to the others. Eliminating it ties the rest."""
    for term in range(first, end - 1):
        data.filled[row_start(dofs[end - 1]) + dofs[term]] = 1


@stage
def start_from_mass(data: Data) -> None:
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        data.hessian[first + dof] = data.mass_matrix[first + dof]
        for index in range(first, first + data.filled_count[dof]):
            entry = first + data.filled_column[index]
            data.hessian[entry] = data.mass_matrix[entry]


@stage
def multiply_by_mass(data: Data, vector: BlockArray[Vec], product: BlockArray[Vec]) -> None:
    for dof in range(len(vector)):
        first = row_start(dof)
        value = vector[dof]
        total = data.mass_matrix[first + dof] * value
        for index in range(first, first + data.filled_count[dof]):
            column = data.filled_column[index]
            mass = data.mass_matrix[first + column]
            total += mass * vector[column]
            product[column] += mass * value
        product[dof] = total


@stage(inline=False)
def solve(data: Data) -> None:
    """Divide `data.direction` by the Hessian, which is overwritten by its factor LᵀDL."""
    hessian = data.hessian
    columns = data.filled_column
    vector = data.direction
    for dof in range(len(vector) - 1, -1, -1):
        first = row_start(dof)
        value = vector[dof]
        least = data.mass_matrix[first + dof] * _LEAST_PIVOT
        scale = ONE / simd.maximum(hessian[first + dof], least)
        vector[dof] = value * scale
        for index in range(first + data.filled_count[dof] - 1, first - 1, -1):
            other = columns[index]
            ratio = hessian[first + other] * scale
            target = row_start(other)
            for inner in range(first, index + 1):
                hessian[target + columns[inner]] -= ratio * hessian[first + columns[inner]]
            hessian[first + other] = ratio
            vector[other] -= ratio * value
    for dof in range(len(vector)):
        first = row_start(dof)
        value = vector[dof]
        for index in range(first, first + data.filled_count[dof]):
            value -= hessian[first + columns[index]] * vector[columns[index]]
        vector[dof] = value
