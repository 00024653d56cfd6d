"""The promises, and parity with the CPU: on a GPU if there is one, and else on the emulator."""

import contextlib
import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import worldbatch as wb
from tests.learn.toys import read_log
from tests.tasks import CODE_PATHS, SMALL, assert_close, assert_same, make, on_host, play
from tests.test_contract import nan_reward
from worldbatch.drive import convert, generate_towns
from worldbatch.evaluate import RandomPolicy, evaluate, measure_speed
from worldbatch.learn.pytorch import networks
from worldbatch.learn.pytorch.kernels import max_pool_slots_unfused
from worldbatch.learn.pytorch.rollout import Rollout
from worldbatch.runtime.cuda import gpu as cuda_driver
from worldbatch.runtime.cuda import open_device
from worldbatch.runtime.cuda.arrays import to_device

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("driver")]
every_task = pytest.mark.parametrize("task", SMALL)
PATHS = [(task, index) for task, paths in CODE_PATHS.items() for index in range(len(paths))]


class TorchWaits(torch.overrides.TorchFunctionMode):
    """Notes each call that would make the host wait if its tensors were on a GPU."""

    READS = (
        *("item", "tolist", "numpy", "cpu", "nonzero", "argwhere", "unique", "masked_select"),
        *("__bool__", "__int__", "__float__", "__index__"),
    )

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        indices = args[1] if name in ("__getitem__", "__setitem__") else ()
        indices = indices if isinstance(indices, tuple) else (indices,)
        if name in self.READS or any(getattr(each, "dtype", 0) == torch.bool for each in indices):
            self.names.append(name)
        return function(*args, **(kwargs or {}))


def on_gpu(task, **options):
    return make(task, device="cuda", **options)


@pytest.fixture
def allocations(monkeypatch):
    """The addresses that were taken since the test began, and not freed."""
    live, call = set(), cuda_driver.call

    def watched(name, *arguments):
        result = call(name, *arguments)
        if name == "cuMemAlloc":
            live.add(int(result))
        elif name == "cuMemFree":
            live.discard(arguments[0])
        return result

    monkeypatch.setattr(cuda_driver, "call", watched)
    monkeypatch.setattr("worldbatch.runtime.cuda.gpu.call", watched)
    return live


def resume(env):
    return env.restore(env.snapshot())


@pytest.mark.parametrize(("task", "index"), PATHS)
def test_every_code_path_matches_the_cpu(task, index):
    options = {"num_envs": 70, "episode_length": 4, **CODE_PATHS[task][index]}
    tolerance = (
        0.02 if task in ("legged", "Ant-v5", "pick", "track") else 1e-3
    )  # contacts magnify rounding
    assert_close(play(on_gpu(task, **options), 7), play(make(task, **options), 7), tolerance)


def test_a_streamed_store_and_the_edits_of_driving_match_the_cpu(tmp_path):
    convert(generate_towns(12), tmp_path)
    runs = []
    for device in "cpu", "cuda":
        env = make("drive", scenes=tmp_path, num_envs=20, episode_length=3, device=device)
        runs.append([*play(env, 9), (*env.expert_actions(), {}), (env.agents().x, {})])
        runs[-1].append(env.set_goals([0], 5, 5))
        env.close()
    assert_close(*runs)


@every_task
class TestEveryTask:
    def test_a_snapshot_moves_between_the_devices(self, task):
        cpu, gpu = make(task, episode_length=6), on_gpu(task, episode_length=6)
        for source, target in (cpu, gpu), (gpu, cpu):
            obs, *_, info = play(source, 4)[-1]
            restored = target.restore(source.snapshot())
            assert_same(on_host([restored]), on_host([(obs, info)]))
            assert_close(play(target, 3, restored), play(source, 3, (obs, info)), 0.02)

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
    def test_a_copy_goes_on_alike_side_by_side(self, task, clone):
        env = on_gpu(task, episode_length=4)
        play(env, 3)
        twin = clone(env)
        assert_same(on_host(play(twin, 4, resume(twin))), on_host(play(env, 4, resume(env))))

    def test_close_returns_the_memory_and_leaves_arrays_valid(self, task, allocations):
        for _ in range(5):
            with on_gpu(task, copy=False) as env:
                obs = torch.from_dlpack(env.reset()[0])
                expected = obs.cpu().clone()
        assert len(allocations) == 1
        assert torch.equal(obs.cpu(), expected)
        assert expected.any()
        del obs
        assert not allocations

    def test_the_plan_is_what_is_taken(self, task, emulator):
        before = dict(emulator.taken)
        env = on_gpu(task, num_envs=2000)
        taken = sum(len(each) for at, each in emulator.taken.items() if at not in before)
        planned = sum(each.nbytes for each in env.memory.buffers if not each.host_only)
        assert taken == pytest.approx(planned, rel=0.03)

    def test_too_large_a_request_is_refused_before_any_allocation(self, task, monkeypatch):
        monkeypatch.delattr("worldbatch.runtime.cuda.gpu.Gpu.allocate")
        with pytest.raises(wb.OutOfMemory, match="GPU memory"):
            on_gpu(task, num_envs=2 * 10**9)

    def test_a_step_neither_allocates_nor_copies_nor_waits(self, task, emulator):
        env = on_gpu(task, episode_length=2)
        actions = torch.as_tensor(RandomPolicy(env)(*env.reset()))
        for _ in range(2):
            emulator.calls()
            for _ in range(4):
                results = env.step(actions)  # noqa: F841
        calls = emulator.calls()
        assert not [name for name in calls if "Mem" in name or "Synchronize" in name]
        assert (calls.count("cuLaunchKernel"), calls.count("cuGraphLaunch")) == (4, 8)

    def test_a_bad_action_is_made_harmless_and_counted(self, task, torch_device):
        env, twin = on_gpu(task), on_gpu(task)
        good = RandomPolicy(env)(*env.reset())
        twin.reset()
        bad, space = good.copy(), env.single_action_space
        is_real = good.dtype.kind == "f"
        bad[3], bad[5] = 10**9, np.nan if is_real else -7
        good[3] = space.high if is_real else getattr(space, "nvec", getattr(space, "n", 0)) - 1
        good[5] = 0
        results = env.step(torch.as_tensor(bad, device=torch_device))
        assert_same(on_host([results]), on_host([twin.step(good)]))
        assert (env.counts["bad_actions"], twin.counts["bad_actions"]) == (2, 0)
        with pytest.raises(wb.InputError, match=r"actions\[3\]"):
            env.step(bad)

    def test_training_and_then_acting_and_resuming_on_the_cpu(self, task, tmp_path, torch_device):
        settings = {"out": tmp_path, "batch_size": 320, "minibatch_size": 160, "quiet": True}
        env = on_gpu(task, episode_length=5, autoreset_mode="same_step", copy=False)
        policy = wb.train(env, steps=900, device=torch_device, precision="bfloat16", **settings)
        assert policy.manifest.progress.skipped_updates == 0
        obs, info = env.reset()
        actions = policy(obs, info, deterministic=True)
        assert isinstance(actions, wb.DeviceArray)
        on_cpu = wb.load_policy(tmp_path, deterministic=True)(*on_host([(obs, info)])[0])
        assert np.isclose(np.asarray(actions), on_cpu, atol=1e-3).mean() > 0.9
        env.step(actions)
        cpu = make(task, episode_length=5, autoreset_mode="same_step")
        resumed = wb.train(cpu, steps=1500, resume=True, device="cpu", **settings)
        assert resumed.manifest.progress.steps >= 1500

    @pytest.mark.parametrize("settings", [{}, {"recurrent": 4, "autoreset_mode": "same_step"}])
    def test_a_rollout_never_waits_for_the_gpu(
        self, task, settings, emulator, tmp_path, monkeypatch
    ):
        def watched(rollout, noise):
            emulator.calls()
            with TorchWaits() as waits:
                seconds = collect(rollout, noise)
            copies = [name for name in emulator.calls() if "Mem" in name or "Synchronize" in name]
            seen.append(copies + waits.names)
            return seconds

        seen, collect = [], Rollout.collect
        monkeypatch.setattr(Rollout, "collect", watched)
        # The emulator's tensors are on the CPU, where sets would take a kernel that a GPU's do not.
        monkeypatch.setattr(networks, "max_pool_slots", max_pool_slots_unfused)
        mode = settings.get("autoreset_mode", "next_step")
        env = on_gpu(task, episode_length=5, autoreset_mode=mode, copy=False)
        given = {"batch_size": 320, "steps": 600, "recurrent": settings.get("recurrent", 0)}
        wb.train(env, tmp_path, device="cpu", learner="torch", threads=1, quiet=True, **given)
        assert len(seen) > 1
        assert not any(seen)


def test_a_gpus_dense_rollouts_learn_what_the_cpus_do(emulator, tmp_path):
    logs = []
    for name, env in ("gpu", on_gpu("pack")), ("cpu", make("pack")):
        given = {"batch_size": 320, "minibatch_size": 320, "steps": 600, "muon_rate": 0}
        wb.train(env, tmp_path / name, device="cpu", learner="torch", quiet=True, **given)
        logs.append({k: v for k, v in read_log(tmp_path / name)[0].items() if "second" not in k})
    assert logs[0] == pytest.approx(logs[1], rel=1e-3, abs=1e-6)


def test_the_watch_on_torch_sees_a_wait():
    mask = torch.ones(3, dtype=torch.bool)
    for wait in mask.nonzero, mask.tolist, mask.sum().item, lambda: mask[mask], mask.numpy:
        with TorchWaits() as waits:
            wait()
        assert waits.names


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int8])
def test_actions_may_have_any_type_and_strides(dtype, torch_device):
    env, twin = on_gpu("puck"), on_gpu("puck")
    env.reset(), twin.reset()
    wide = torch.randint(-2, 3, (4, 80), device=torch_device) / 2
    actions = wide.to(dtype).T[::2, 1::2]
    expected = twin.step(actions.float().cpu().numpy())
    assert_same(on_host([env.step(actions)]), on_host([expected]))


def test_unfit_actions_on_the_device_are_named(torch_device):
    env = on_gpu("pack")
    env.reset()
    zeros = torch.zeros(40, device=torch_device)
    for bad, cause in (zeros, "float32"), (zeros.long()[1:], r"\(39,\)"), (zeros.bool(), "bool"):
        with pytest.raises(wb.InputError, match=cause):
            env.step(bad)
    with pytest.raises(wb.InputError, match="detach"):
        env.step(zeros.requires_grad_())


@pytest.mark.parametrize("copies", [True, False])
def test_torch_takes_results_without_a_copy_and_they_last_as_promised(copies):
    env = on_gpu("puck", copy=copies)
    obs = env.reset()[0]
    tensor, first = torch.from_dlpack(obs), np.asarray(obs)
    assert (tensor.data_ptr(), tensor.is_contiguous()) == (obs.address, True)
    del obs
    last = np.asarray(play(env, 5)[-1][0])
    assert not np.array_equal(first, last)
    np.testing.assert_array_equal(tensor.cpu(), first if copies else last)


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_cupy_and_jax_take_results_and_give_actions(library, driver):
    numerics = pytest.skip("needs a GPU") if driver else pytest.importorskip(library)
    env, twin = on_gpu("puck"), on_gpu("puck")
    obs, first = numerics.from_dlpack(env.reset()[0]), np.asarray(twin.reset()[0])
    results = env.step(numerics.clip(obs[:, :2], -1, 1))
    assert_same(on_host([results]), on_host([twin.step(first[:, :2].clip(-1, 1))]))


def test_a_step_sits_inside_torchs_graph(driver):
    if driver:
        pytest.skip("needs a GPU")
    env, twin = (on_gpu("puck", copy=False) for _ in range(2))
    actions = torch.full((40, 2), 0.5, device="cuda")
    for each in env, twin:
        each.reset(), each.step(actions)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        doubled = 2 * torch.from_dlpack(env.step(actions)[0])
    for _ in range(3):
        graph.replay()
        assert torch.equal(doubled, 2 * torch.from_dlpack(twin.step(actions)[0]))


class TestStreams:
    @pytest.fixture
    def env(self, emulator):
        env = on_gpu("puck", copy=False)
        env.reset()
        return env

    def use(self, stream, monkeypatch):
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        self.selected = []
        monkeypatch.setattr(
            torch.cuda, "device", lambda index: contextlib.nullcontext(self.selected.append(index))
        )
        monkeypatch.setattr(
            torch.cuda, "current_stream", lambda _: type("", (), {"cuda_stream": stream})
        )

    def test_work_follows_the_callers_stream_and_others_wait(self, env, emulator, monkeypatch):
        def streams(name, place):
            return [arguments[place] for each, arguments in emulator.log if each == name]

        self.use(77, monkeypatch)
        emulator.calls()
        obs = env.step(torch.zeros(40, 2))[0]
        assert streams("cuGraphLaunch", 1) == [77, 77]
        assert self.selected == [0]
        for consumer in 77, -1, 88, None:
            obs.__dlpack__(stream=consumer)
        assert streams("cuStreamWaitEvent", 0) == [77, 88, 1]

    def test_a_step_joins_the_callers_capture(self, env, emulator, monkeypatch):
        twin, actions = copy.deepcopy(env), torch.full((40, 2), 0.5)
        expected = [np.asarray(twin.step(actions)[0]) for _ in range(3)]
        self.use(77, monkeypatch)
        emulator.captures[77], emulator.log = [], []
        obs = env.step(actions)[0]
        assert not {"cuEventRecord", "cuStreamWaitEvent", "cuEventQuery"} & set(emulator.calls())
        for use in env.snapshot, lambda: env.step(actions.numpy()):
            with pytest.raises(wb.Error, match="capture"):
                use()
        graph = emulator.captures.pop(77)
        for each in expected:
            for launch in graph:
                launch()
            np.testing.assert_array_equal(obs, each)

    def test_no_handle_outlives_its_env(self, emulator):
        gc.collect()
        before = set(emulator.handles)
        with on_gpu("puck") as env:
            env.reset(), env.step(torch.zeros(40, 2))
            assert emulator.handles > before
        assert emulator.handles == before


def test_a_world_that_turns_non_finite_is_truncated_and_counted():
    env = on_gpu("puck", rewards={"bad": (nan_reward, 1)})
    _, reward, _, truncated, _ = on_host(play(env, 1))[0]
    assert np.isfinite(reward).all()
    assert np.flatnonzero(truncated).tolist() == [0]
    assert env.counts["non_finite_worlds"] == 1


def test_evaluation_and_the_benchmark_run_on_the_device():
    family, options = type(make("pack")), {**SMALL["pack"], "num_envs": 40}
    cpu, gpu = (evaluate(family, options | {"device": d}, RandomPolicy) for d in ("cpu", "cuda"))
    assert gpu.means == pytest.approx(cpu.means)
    assert measure_speed(on_gpu("pack", copy=False), 0.01).active_share > 0.5


def test_a_simulation_matches_the_cpu_and_its_arrays_are_live():
    mj = pytest.importorskip("tests.rigid.oracle").model_of(
        '<geom type="plane" size="5 5 1"/><body pos="0 0 0.105"><freejoint/><site name="s"/>'
        '<geom type="box" size="0.1 0.1 0.1"/></body>',
        '<sensor><gyro site="s"/><accelerometer name="a" site="s"/></sensor>',
    )
    found = []
    for device in "cpu", "cuda":
        with wb.rigid.Simulation(mj, 70, device=device) as simulation:
            simulation.qvel = np.linspace(-1, 0, 70)[:, None] * np.ones(6)
            torch.from_dlpack(simulation.qpos)[:, 0] = 0.25
            torch.from_dlpack(simulation.qfrc_applied)[9, 0] = np.nan if device == "cuda" else 0
            simulation.step(2)
            assert np.flatnonzero(simulation.diverged).tolist() == [9] * (device == "cuda")
            simulation.reset([9])
            simulation.step(30)
            twin = copy.deepcopy(simulation)
            hits, contacts = simulation.rays([0.25, 0, 1], [0, 0, -1]), simulation.contacts()
            arrays = twin.qpos, twin.time, twin.sensor("a"), hits.distance, contacts.valid
            found += on_host([(*arrays, {})])
    assert found[0][-2].any()
    assert_close(found[:1], found[1:], 0.02)


def test_images_and_rays_match_the_cpu_and_stay_on_the_device():
    shapes = pytest.importorskip("tests.rigid.shapes")
    bodies = "".join(
        shapes.free(name, (0.2 * i - 0.5, 0, 0.3)) for i, name in enumerate(shapes.SHAPES)
    )
    mj = shapes.on_field(bodies, np.random.default_rng(0).uniform(0, 0.1, (20, 20)), 1)
    cameras = {"eye": {"body": "world", "pos": (0, -1, 0.8), "forward": (0, 1, -0.5)}}
    directions = np.random.default_rng(0).normal(size=(3, 21, 3)).astype(np.float32) - [0, 0, 2]
    found = []
    for device in "cpu", "cuda":
        with wb.rigid.Simulation(mj, 3, device=device, cameras=cameras) as simulation:
            simulation.qpos = mj.qpos0 + np.eye(3, mj.nq) * 0.1
            images = simulation.camera("eye", 22, 9)
            smaller = simulation.camera("eye", 1, 1)
            hits = simulation.rays([0, 0, 1], array_on(device, directions.astype(np.float32)))
            if device == "cuda":
                assert all(isinstance(each, wb.DeviceArray) for each in (*images, *hits))
                with pytest.raises(wb.InputError, match="contiguous float32"):
                    simulation.rays([0, 0, 1], array_on(device, directions))
            levels = np.asarray(images.rgb) / 255
            found += on_host([(*images[:2], levels, smaller.depth, *hits, {})])
    assert len(np.unique(found[0][1])) == 8
    assert_close(found[:1], found[1:], 0.005)


def test_muscles_settings_outputs_and_masks_match_the_cpu():
    mj = pytest.importorskip("tests.rigid.random_models").limbs(1)
    found = []
    for device in "cpu", "cuda":
        with wb.rigid.Simulation(mj, 5, device=device) as simulation:
            simulation.ctrl = np.linspace(0, 1, 40).reshape(5, 8)
            torch.from_dlpack(simulation.body_ipos)[1:, 2] += 0.1
            simulation.geom_size = mj.geom_size * np.linspace(1, 1.2, 5)[:, None, None]
            simulation.step(2)
            simulation.reset(array_on(device, [True, False, False, True, False]))
            simulation.forward(array_on(device, [True, True, False, False, False]))
            kilonewtons = np.asarray(simulation.cfrc_ext) / 1000
            arrays = simulation.qvel, simulation.act, simulation.ten_length, kilonewtons
            found += on_host([(*arrays, simulation.jac_site(3).jacp, {})])
            if device == "cuda":
                with pytest.raises(wb.InputError, match="mask of 5 booleans"):
                    simulation.reset(simulation.diverged)
    assert found[0][2].any(axis=1).tolist() == [True, True, True, False, True]
    assert_close(found[:1], found[1:], 0.01)


def array_on(device, values):
    array = np.array(values)
    return array if device == "cpu" else to_device(open_device(device), array)


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(wb.InputError, match=r"cuda:64.*GPUs 0 to"):
        make("puck", device="cuda:64")


def test_a_result_comes_in_the_versioned_capsule_if_that_is_asked_for(driver):
    obs = on_gpu("puck").reset()[0]
    assert "dltensor_versioned" in repr(obs.__dlpack__(max_version=(1, 0)))
    assert "versioned" not in repr(obs.__dlpack__())
    np.testing.assert_array_equal(torch.from_dlpack(obs).cpu(), np.asarray(obs))


def test_a_stage_reads_an_array_that_is_too_large_for_constant_memory(driver):
    table = np.arange(40_000, dtype=np.float32)
    term = wb.stage(lambda model, state, row: table[row * 1000])
    for scale in 1, 2:
        table *= scale
        env = on_gpu("puck", rewards={"distance": 0, "home": 0, "own": (term, 1)})
        np.testing.assert_array_equal(play(env, 1)[0][1], table[::1000])


@wb.stage
def writes(model, state, row):
    state.position[0, 0] = row
    return 0.0


@wb.stage
def unchecked(model, state, row):
    return state.position.flat[row]


@pytest.mark.parametrize(("term", "cause"), [(writes, "readonly"), (unchecked, "bounds-checked")])
def test_a_stage_that_the_cpu_refuses_is_refused(term, cause, driver):
    with pytest.raises(wb.InputError, match=rf"{cause}.*test_device.py, line"):
        on_gpu("puck", rewards={"own": (term, 1)})


LEVELS = np.arange(8, dtype=np.float32)


@wb.stage
def beyond_the_state(model, state, row):
    return state.position[row, row // 39 * 2]


@wb.stage
def level_of(index):
    return LEVELS[index]


@wb.stage
def beyond_a_table_in_a_helper(model, state, row):
    return level_of(-row)


@wb.stage
def beyond_a_tuple(model, state, row):
    return (1.0, 2.0)[row]


@wb.stage
def endless(model, state, row):
    while state.position[row, 0] < 1e9:
        pass
    return 0.0


@pytest.mark.parametrize("notice", ["step", "wait"])
@pytest.mark.parametrize(
    ("term", "culprit"),
    [
        (beyond_the_state, beyond_the_state),
        (beyond_a_table_in_a_helper, level_of),
        (beyond_a_tuple, beyond_a_tuple),
        (endless, endless),
    ],
)
def test_a_stage_that_fails_as_it_runs_is_named_with_its_line(term, culprit, notice, driver):
    env = on_gpu("puck", rewards={"own": (term, 1)})
    env.reset()
    line = culprit.__code__.co_firstlineno + 2

    def go_on():
        for _ in range(1 if notice == "wait" else 10_000):
            reward = env.step(np.zeros((40, 2), np.float32))[1]
        np.asarray(reward)

    with pytest.raises(wb.InputError, match=rf"reward 'own' failed.*test_device.py, line {line}\)"):
        go_on()
    with pytest.raises(wb.InputError, match="reward 'own' failed"):
        env.reset()
