"""Every stage compiles and assembles for old and new GPUs, with none at hand."""

import functools
import itertools

import mujoco
import pytest

from examples import own_stages, tailgating
from tests.rigid.random_models import limbs
from tests.tasks import CODE_PATHS
from worldbatch.core import episodes, registry
from worldbatch.core.blueprint import BatchSpec
from worldbatch.jit.lower_tables import table_types
from worldbatch.rigid.forward import Pipeline
from worldbatch.rigid.io.compiled import CompiledModel
from worldbatch.rigid.native_engine import programs
from worldbatch.rigid.rendering.calls import SimulationData
from worldbatch.rigid.settings import SETTINGS
from worldbatch.rigid.tables import ON_DEMAND, Model
from worldbatch.runtime.cuda import compiler, io_kernels
from worldbatch.runtime.cuda.runner import grid_kernel_of

pytestmark = pytest.mark.slow

# The narrowphase needs all 255 registers, and some more for the sides of heightfields.
SPILLING = {"narrowphase": 256}  # bytes
ACTUATORS = '<motor site="s1"/><adhesion body="b4" ctrlrange="0 1"/>'
REST = """<option density="1" noslip_iterations="1"/><equality><weld body1="b4"/></equality>
<worldbody><geom type="plane" size="1 1 1"/>
<body><freejoint/><geom size="1" fluidshape="ellipsoid"/></body></worldbody>
<sensor><force site="s1"/><touch site="s1"/><rangefinder site="s1"/><contact/><e_kinetic/>
<distance geom1="b0" geom2="b4"/><insidesite site="s1" objtype="site" objname="s2"/></sensor>"""


def kernels_of(task, options):
    family = registry.task(task).env
    checked = family.options_type.parse({"num_envs": 4, "device": "cuda", **options})
    batch = BatchSpec(family.describe(checked), checked, family.metrics)
    tables = batch.blueprint.model, batch.blueprint.state
    return kernels_in(batch.programs, *tables)


def kernels_in(programs, *tables):
    launches = itertools.chain(*programs.values())
    return {grid_kernel_of(each, *tables) for launch in launches for each in launch.on_grid()}


@functools.cache
def rigid_kernels():
    """Return those of every program, for a model that has everything, under each integrator."""
    kernels = set()
    asked = frozenset((*SETTINGS, *ON_DEMAND))
    for integrator, is_articulated in itertools.product(range(4), (False, True)):
        model = limbs(
            0, wraps=integrator > 0, armature=integrator == 0, actuators=ACTUATORS, rest=REST
        )
        model.opt.integrator = integrator
        model.geom_fluid[:] *= integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        every = programs(Pipeline(CompiledModel(model), asked, is_articulated))
        kernels |= kernels_in(every, Model, SimulationData)
    return kernels


def faults_of(kernels, single_precision=True):
    faults = []
    for kernel in kernels:
        ptx = compiler.to_ptx(kernel)
        faults += [f"{kernel.name} has float64"] * (single_precision and ".f64" in ptx)
        faults += [f"{kernel.name} can trap"] * ("trap;" in ptx)
        for capability in (7, 5), (9, 0):
            code = compiler.assemble(ptx, capability)
            assert code.cubin.startswith(b"\x7fELF")
            assert code.registers > 0
            print(kernel.name, capability, code[1:])
            if max(code.spilled_bytes, code.local_bytes) > SPILLING.get(kernel.name, 0):
                faults.append(f"{kernel.name} on {capability}: {code[1:]}")
    return faults


@pytest.mark.parametrize("task", CODE_PATHS)
def test_every_stage_of_a_task_fits_in_registers_and_has_no_float64(task):
    kernels = set().union(*(kernels_of(task, each) for each in CODE_PATHS[task])) - rigid_kernels()
    assert len(kernels) >= 10
    assert faults_of(kernels, single_precision=task != "puck") == []


def test_so_does_every_stage_of_the_rigid_engine():
    assert len(rigid_kernels()) >= 58
    assert faults_of(rigid_kernels()) == []


def test_so_do_the_kernels_that_take_actions_and_hand_out_results():
    kinds = table_types(episodes.Model, episodes.State, interleaved=True)
    takers = {t: io_kernels.action_taker(t, *kinds) for t in io_kernels.INTEGERS + io_kernels.REALS}
    assert faults_of([takers.pop("float64")], single_precision=False) == []
    movers = [make(n) for make in (io_kernels.copier, io_kernels.transposer) for n in (1, 2, 4, 8)]
    movers += [io_kernels.transposer(n, inward=True) for n in (1, 2, 4, 8)]
    movers.append(io_kernels.negator())
    assert faults_of([*takers.values(), *movers]) == []


def test_users_stages_compile_too():
    options = {name: vars(own_stages)[name] for name in ("rewards", "terminations", "observations")}
    added = kernels_of("drive", {"towns": 1, **options}) - kernels_of("drive", {"towns": 1})
    names = {"reward 'speeding'", "termination 'lost'", "observation 'motion'"}
    assert names <= {kernel.name for kernel in added}
    assert faults_of(added, single_precision=False) == []


def test_so_do_those_that_read_neighbours_and_lanes_in_mirrored_worlds():
    options = {"rewards": tailgating.rewards, "observations": tailgating.observations}
    usual = {"towns": 1, "mirroring": 0.5}
    added = kernels_of("drive", usual | options) - kernels_of("drive", usual)
    assert {"reflect", "reward 'tailgating'"} <= {kernel.name for kernel in added}
    assert faults_of(added, single_precision=False) == []
