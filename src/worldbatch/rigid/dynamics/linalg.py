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
    if not _ties_branches(model, data):
        for dof in range(len(data.qvel)):
            data.factor_rownnz[dof] = model.mass_rownnz[dof]
            for index in range(row_start(dof), row_start(dof) + model.mass_rownnz[dof]):
                data.factor_colind[index] = model.mass_colind[index]
        return
    for entry in range(len(data.factor_pattern)):
        data.factor_pattern[entry] = 0
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        for index in range(first, first + model.mass_rownnz[dof]):
            data.factor_pattern[first + model.mass_colind[index]] = 1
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
def _ties_branches(model: Model, data: Data) -> bool:
    """Tell whether a constraint may add to the tree's pattern. Limits and the ground do not."""
    for index in range(data.nefc[0]):
        efc = data.efc_active[index]
        if model.efc_start[efc + 1] - model.efc_start[efc] > 1:
            return True
    for bodypair in range(data.nbodypair[0]):
        first = data.jac_start[bodypair]
        end = data.jac_start[bodypair + 1]
        last = data.jac_dof[end - 1]
        if end - first != model.mass_rownnz[last] + 1:
            return True
        for term in range(end - first - 1):
            if data.jac_dof[first + term] != model.mass_colind[row_start(last) + term]:
                return True
    return False


@stage
def _tie(data: Data, dofs: BlockArray[int], first: int, end: int) -> None:
    """Tie the last of some ascending dofs to the others. Eliminating it ties the rest."""
    for term in range(first, end - 1):
        data.factor_pattern[row_start(dofs[end - 1]) + dofs[term]] = 1


@stage
def copy_mass_to_hessian(data: Data, rownnz: BlockArray[int], columns: BlockArray[int]) -> None:
    """Copy the mass matrix into `hessian`, with zeros where only this pattern has entries."""
    for dof in range(len(data.qvel)):
        first = row_start(dof)
        data.hessian[first + dof] = data.mass_matrix[first + dof]
        for index in range(first, first + rownnz[dof]):
            entry = first + columns[index]
            data.hessian[entry] = data.mass_matrix[entry]


@stage
def mul_m(model: Model, data: Data, vector: BlockArray[Vec], product: BlockArray[Vec]) -> None:
    """Write M times a vector into `product`."""
    for dof in range(len(vector)):
        first = row_start(dof)
        value = vector[dof]
        total = data.mass_matrix[first + dof] * value
        for index in range(first, first + model.mass_rownnz[dof]):
            column = model.mass_colind[index]
            mass = data.mass_matrix[first + column]
            total += mass * vector[column]
            product[column] += mass * value
        product[dof] = total


@stage(inline=False)
def factor_solve(data: Data, rownnz: BlockArray[int], columns: BlockArray[int]) -> None:
    """Solve H x = `data.search` in place, and overwrite the Hessian H with its factor.

    The sparse Cholesky (LDL) factorisation H = LᵀDL eliminates from the leaves to the root, so a
    kinematic tree alone causes no fill-in (Featherstone, 2005). Two dofs in a row that tie the same
    others, as along a limb, are eliminated in one pass. That changes no bit.
    """
    hessian = data.hessian
    vector = data.search
    dof = len(vector) - 1
    while dof >= 0:
        first = row_start(dof)
        end = first + rownnz[dof]
        scale, value = _pivot(data, dof)
        if end == first or columns[end - 1] != dof - 1 or rownnz[dof - 1] != rownnz[dof] - 1:
            for index in range(end - 1, first - 1, -1):
                _eliminate(data, columns, first, index, scale, value)
            dof -= 1
            continue
        _eliminate(data, columns, first, end - 1, scale, value)
        second = row_start(dof - 1)
        next_scale, next_value = _pivot(data, dof - 1)
        for index in range(end - 2, first - 1, -1):
            other = columns[index]
            ratio = hessian[first + other] * scale
            next_ratio = hessian[second + other] * next_scale
            target = row_start(other)
            for inner in range(first, index + 1):
                column = columns[inner]
                entry = hessian[target + column] - ratio * hessian[first + column]
                hessian[target + column] = entry - next_ratio * hessian[second + column]
            hessian[first + other] = ratio
            hessian[second + other] = next_ratio
            vector[other] = (vector[other] - ratio * value) - next_ratio * next_value
        dof -= 2
    for dof in range(len(vector)):
        first = row_start(dof)
        value = vector[dof]
        for index in range(first, first + rownnz[dof]):
            value -= hessian[first + columns[index]] * vector[columns[index]]
        vector[dof] = value


@stage
def _pivot(data: Data, dof: int) -> tuple[Vec, Vec]:
    """Divide a dof's right side by its pivot D. Return 1 / D, and that side as it was."""
    diagonal = row_start(dof) + dof
    scale = ONE / simd.maximum(data.hessian[diagonal], data.mass_matrix[diagonal] * _MIN_PIVOT)
    value = data.search[dof]
    data.search[dof] = value * scale
    return scale, value


@stage
def _eliminate(
    data: Data, columns: BlockArray[int], first: int, index: int, scale: Vec, value: Vec
) -> None:
    """Take the row that starts at `first` off the row of its column `columns[index]`."""
    hessian = data.hessian
    other = columns[index]
    ratio = hessian[first + other] * scale
    target = row_start(other)
    for inner in range(first, index + 1):
        hessian[target + columns[inner]] -= ratio * hessian[first + columns[inner]]
    hessian[first + other] = ratio
    data.search[other] -= ratio * value
