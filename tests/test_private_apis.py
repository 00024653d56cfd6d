"""What the package uses of its dependencies without their promise. pyproject.toml caps those."""

import pkgutil

import numba
import pytest
from numba.core.registry import cpu_target

NUMBA = """
numba.core.caching:NullCache
numba.core.callconv:RETCODE_USEREXC
numba.core.callconv:CPUCallConv._get_excinfo_argument
numba.core.callconv:CPUCallConv.return_user_exc
numba.core.codegen:JITCodeLibrary._get_module_for_linking
numba.core.codegen:JITCodeLibrary._optimize_final_module
numba.core.codegen:JITCodeLibrary._optimize_functions
numba.core.codegen:JITCPUCodegen._pass_builder
numba.core.codegen:JITCPUCodegen.set_env
numba.core.codegen:JITCPUCodegen._library_class
numba.core.compiler:CompileResult._rebuild
numba.core.compiler:CompileResult._reduce
numba.core.compiler:CompilerBase.compile_extra
numba.core.compiler:DefaultPassBuilder.define_nopython_pipeline
numba.core.compiler_lock:global_compiler_lock
numba.core.cgutils:do_boundscheck
numba.core.lowering:Lower.lower_inst
numba.core.lowering:Lower.pre_block
numba.core.lowering:Lower.pre_lower
numba.core.typed_passes:NativeLowering.lowering_class
numba.core.typing.context:BaseContext._get_global_type
numba.core.datamodel.models:ArrayModel.get_type
numba.core.datamodel.models:ArrayModel.set
"""
NUMBA_CUDA = """
_numba_cuda_redirector:finder
numba.cuda.dispatcher:get_current_device
numba.cuda.cudadrv.nvvm:compile_ir
"""
MUJOCO = """
mujoco.batch:Batch.expand
mujoco.batch:Batch.set_const
mujoco.batch:SimulationError
mujoco:MjModel.mesh_polymap
mujoco:MjModel.body_simple
mujoco:MjData.qLDiagInv
"""
OPENPYXL = """
openpyxl.worksheet._read_only:ReadOnlyWorksheet._get_source
openpyxl.worksheet._reader:FORMULA_TAG
openpyxl.worksheet._reader:WorkSheetParser.parse_cell
"""
VISER = """
viser._messages:RunJavascriptMessage
viser.infra:WebsockServer.queue_message
"""


@pytest.mark.parametrize(
    ("package", "names"),
    [
        ("numba", NUMBA),
        ("numba_cuda", NUMBA_CUDA),
        ("mujoco", MUJOCO),
        ("openpyxl", OPENPYXL),
        ("viser", VISER),
    ],
)
def test_each_name_exists(package, names):
    pytest.importorskip(package)
    for name in names.split():
        assert pkgutil.resolve_name(name) is not None, name


def test_numbas_objects_have_the_attributes_that_are_read():
    def helper(x):
        return x

    dispatcher, ufunc = (
        numba.njit("f8(f8)", _nrt=False)(helper),
        numba.vectorize(["f8(f8)"])(helper),
    )
    assert hasattr(dispatcher._cache, "load_overload")
    assert callable(dispatcher._compiler.compile)
    library = dispatcher.overloads[(numba.float64,)].library
    assert (library._finalized, type(library._linking_libraries)) == (True, list)
    assert library._final_module.data_layout == library._codegen._data_layout
    assert (dispatcher._can_compile, dispatcher.py_func) == (False, helper)
    assert (ufunc._frozen, ufunc._dispatcher.py_func) == (True, helper)
    cfunc = numba.cfunc("f8(f8)")(helper)
    assert (cfunc._pyfunc, cfunc._sig.args) == (helper, (numba.float64,))
    numba.extending.register_jitable(helper)
    cpu_target.typing_context.refresh()
    (template,) = cpu_target.typing_context._get_global_type(helper).templates
    assert template._overload_func(numba.float64) is helper
