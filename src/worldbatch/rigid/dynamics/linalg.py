"""Sparse symmetric matrices over the dofs, with one sparsity pattern for all worlds of a block.

The pattern is that of the kinematic tree, plus whatever the block's constraints tie together. An
entry that only another world needs holds an exact zero, so no world changes another's bits.
"""

from numpy import float32 as f32

from worldbatch.jit import simd
from worldbatch.jit.simd import Vec
from worldbatch.jit.stage import stage
from worldbatch.jit.tables import BlockArray
from worldbatch.rigid.math import ONE
from worldbatch.rigid.tables import Data, Model

_MIN_PIVOT = f32(1e-4)  # of the mass matrix's diagonal, where rounding has lost a pivot


@stage
def row_start(dof: int) -> int:
    """Return where a dof's row starts in a packed lower triangle."""
    return (dof * (dof + 1)) >> 1


@stage
def symbolic_factor(model: Model, data: Data) -> None:
    """Symbolic factorisation: list the nonzeros of the Hessian's factor, fill-in included."""
    for entry in range(len(data.factor_pattern)):
        data.factor_pattern[entry] = model.dof_is_ancestor[entry]
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        _tie(data, model.efc_dof, model.efc_start[efc], model.efc_start[efc + 1])
    for bodypair in range(data.nbodypair[0]):
        _tie(data, data.jac_dof, data.jac_start[bodypair], data.jac_start[bodypair + 1])
    for dof in range(len(data.qvel) - 1, -1, -1):
        first = row_start(dof)
        count = 0
        for column in range(dof):
            data.factor_colind[first + count] = column
            count += data.factor_pattern[first + column]
        data.factor_rownnz[dof] = count
        _tie(data, data.factor_colind, first, first + count)


@stage
def _tie(data: Data, dofs: BlockArray[int], first: int, end: int) -> None:
    """Tie the last of some ascending dofs to the others. Eliminating it ties the rest."""
    for term in range(first, end - 1):
        data.factor_pattern[row_start(dofs[end - 1]) + dofs[term]] = 1


@stage
def copy_mass_to_hessian(data: Data) -> None:
    """Copy the mass matrix into `hessian`, with zeros where only the factor has entries."""
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        data.hessian[first + dof] = data.mass_matrix[first + dof]
        for index in range(first, first + data.factor_rownnz[dof]):
            entry = first + data.factor_colind[index]
            data.hessian[entry] = data.mass_matrix[entry]


@stage
def mul_m(data: Data, vector: BlockArray[Vec], product: BlockArray[Vec]) -> None:
    """Write M times a vector into `product`."""
    for dof in range(len(vector)):
        first = row_start(dof)
        value = vector[dof]
        total = data.mass_matrix[first + dof] * value
        for index in range(first, first + data.factor_rownnz[dof]):
            column = data.factor_colind[index]
            mass = data.mass_matrix[first + column]
            total += mass * vector[column]
            product[column] += mass * value
        product[dof] = total


@stage(inline=False)
def factor_solve(data: Data) -> None:
    """Solve H x = `data.search` in place, and overwrite the Hessian H with its factor.

    The sparse Cholesky (LDL) factorisation H = LᵀDL eliminates from the leaves to the root, so a
    kinematic tree alone causes no fill-in (Featherstone, 2005).
    """
    hessian = data.hessian
    columns = data.factor_colind
    vector = data.search
    for dof in range(len(vector) - 1, -1, -1):
        first = row_start(dof)
        value = vector[dof]
        least = data.mass_matrix[first + dof] * _MIN_PIVOT
        scale = ONE / simd.maximum(hessian[first + dof], least)
        vector[dof] = value * scale
        for index in range(first + data.factor_rownnz[dof] - 1, first - 1, -1):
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
        for index in range(first, first + data.factor_rownnz[dof]):
            value -= hessian[first + columns[index]] * vector[columns[index]]
        vector[dof] = value
