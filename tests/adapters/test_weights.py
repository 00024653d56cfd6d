import contextlib
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.drive.scenes import clutter
from tests.fuzzing import damaged_bytes, damaged_tree, run_capped
from worldbatch.adapters.weights.networks import GPUDriveNetwork, PufferDriveNetwork
from worldbatch.cli import main
from worldbatch.drive import DriveEnv
from worldbatch.evaluate import evaluate


def late_fusion(is_conditioned=False):
    torch.manual_seed(0)
    return GPUDriveNetwork(16, 24, is_conditioned).state_dict()


def saved(content):
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def raw(logits):
    torch.manual_seed(0)
    weights = PufferDriveNetwork(logits).state_dict().values()
    return b"".join(each.numpy().tobytes() for each in weights)


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("notes.txt", "none")
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(content, **keywords):
        (tmp_path / "weights").write_bytes(content)
        return wb.load_policy(tmp_path / "weights", **keywords)

    return load


@pytest.mark.parametrize(
    ("content", "preset", "width"),
    [
        (lambda: saved({"parameters": late_fusion(), "n": np.int64(91)}), "gpudrive", 2984),
        (lambda: safetensors.torch.save(late_fusion(is_conditioned=True)), "gpudrive", 2987),
        (lambda: raw(20), "pufferdrive", 1848),
        (lambda: raw(91), "pufferdrive", 1848),
    ],
)
def test_a_file_picks_its_preset_and_drives_from_a_seeded_stream(load, content, preset, width):
    policy = load(content())
    env = policy.make_env(scenes=clutter(0))
    obs, info = env.reset()
    assert (env.options.preset, obs.shape[1]) == (preset, width)
    first, second = policy(obs, info), policy(obs, info)
    assert env.action_space.contains(first)
    assert (first != second).any()
    policy.reset()
    assert torch.equal(policy(torch.from_numpy(obs), info), torch.from_numpy(first))


def test_the_memory_of_a_row_lasts_until_its_episode_starts(load):
    policy = load(raw(91), deterministic=True)
    obs = np.random.default_rng(0).normal(size=(200, 1848))
    starts = np.arange(200) < 100
    first, second = policy(obs), policy(obs, {"episode_start": starts})
    np.testing.assert_array_equal(first[starts], second[starts])
    assert (first != second).any()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "found 0 bytes in no known format; expected .* 2,383,700 or 2,456,688 bytes"),
        (lambda: raw(20)[:-4], "found 2,383,696 bytes"),
        (lambda: raw(20)[:-4] + np.float32("nan").tobytes(), "found NaN or infinity in lstm"),
        (archive, "found a zip archive that is damaged, or not torch's; expected GPUDrive's"),
        (lambda: saved(late_fusion())[:900], "found a zip archive that is damaged"),
        (lambda: safetensors.torch.save(late_fusion())[:900], "found damaged safetensors"),
        (lambda: saved(torch.ones(3)), "found a saved Tensor"),
        (lambda: saved({"fc.bias": torch.ones(3)}), r"found the entries \['fc.bias'\]"),
        (
            lambda: saved(late_fusion() | {"actor.bias": torch.ones(20)}),
            r"found actor.bias of the shape \[20\]; expected actor.bias of the shape \[91\]",
        ),
        (lambda: saved(late_fusion() | {"vbd": torch.ones(2)}), "expected no vbd"),
    ],
)
def test_unknown_weights_are_told_from_what_was_expected(load, content, cause):
    with pytest.raises(wb.InputError, match=cause):
        load(content())


def tiny():
    torch.manual_seed(0)
    return dict(GPUDriveNetwork(2, 2, is_conditioned=False).state_dict())


@st.composite
def damaged_weights(draw):
    match draw(st.sampled_from(["safetensors", "archive", "pickle", "entries"])):
        case "safetensors":
            return draw(damaged_bytes(safetensors.torch.save(tiny())))
        case "archive":
            return draw(damaged_bytes(saved(tiny())))
        case "entries":
            tree = draw(damaged_tree({"parameters": {name: name for name in tiny()}}))
            if isinstance(names := tree.get("parameters"), dict):
                names.update(
                    {name: each for name, each in tiny().items() if names.get(name) == name}
                )
            return saved(tree)
    good, buffer = zipfile.ZipFile(io.BytesIO(saved(tiny()))), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name in good.namelist():
            content = good.read(name)
            file.writestr(name, draw(damaged_bytes(content)) if name.endswith(".pkl") else content)
    return buffer.getvalue()


@pytest.mark.fuzz
@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, of the pickle's protocol
@given(damaged_weights())
def test_damaged_weights_act_or_are_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "weights"
    path.write_bytes(content)
    with contextlib.suppress(wb.InputError):
        assert 0 <= wb.load_policy(path)(np.zeros((1, 2984)))[0] < 91


def test_weights_beyond_the_limits_are_refused_in_little_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "0", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("archive/data.pkl", b"")
        file.infolist()[0].file_size = 2**31 - 1
    with torch.device("meta"):
        wide = GPUDriveNetwork(50_000, 2, is_conditioned=False).state_dict()
    (tmp_path / "1").write_bytes(saved({n: torch.ones(1).expand(w.shape) for n, w in wide.items()}))
    program = """
import sys, worldbatch as wb
with open(sys.argv[3], "wb") as file:
    file.truncate(2**33)
for path in sys.argv[1:]:
    try:
        wb.load_policy(path)
    except wb.InputError as error:
        print(error)
"""
    done = run_capped(program, *(tmp_path / name for name in "012"), loads_torch=True)
    assert re.findall("found (.*);", done.stdout) == [
        "a zip archive that holds more than 268,435,456 bytes",
        "layers of the shapes [50000, 6] and [2, 150000]",
        "more than 268,435,456 bytes",
    ], done.stderr


def test_pickled_code_is_named_and_not_run(load, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(wb.InputError, match=r"found a pickle that calls \S+, which was not run"):
        load(saved({"parameters": late_fusion(), "extra": Marker()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "pufferdrive"}, "needs preset='gpudrive'"),
        ({"accelerations": [0]}, r"Discrete\(91\), and the env has Discrete\(13\)"),
        ({"road_slots": 0}, "road_slots above 0"),
    ],
)
def test_an_env_that_does_not_fit_is_refused(load, options, cause):
    policy = load(saved(late_fusion()))
    with pytest.raises(wb.InputError, match=cause):
        policy.make_env(scenes=clutter(0), **options)
    with pytest.raises(wb.InputError, match="reads rows of 2984 numbers"):
        policy(np.zeros((2, 1848)))


def test_eval_puts_policies_side_by_side_on_the_same_towns(load, capsys):
    path = str(load(raw(20)).path)
    flags = ["eval", "drive", "--towns", "1", "--episode-length", "3", "--policy", "shipped"]
    assert main([*flags, "--beside", path, "random", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    settings = [each["settings"] for each in (result, *result["beside"])]
    assert [each["preset"] for each in settings] == [None, "pufferdrive", None]
    assert len({(each["seed"], each["towns"], each["scenes"]) for each in settings}) == 1
    assert main([*flags, "--beside", path]) == 0
    table = capsys.readouterr().out.partition("side by side")[2].splitlines()
    assert [line.split()[-2:] for line in table[:2]] == [["shipped", path], ["none", "pufferdrive"]]


def test_the_recorded_actions_are_as_likely_as_samples_of_pufferdrives_policy(data):
    policy = wb.load_policy(data / "drive/policies/pufferdrive.bin")
    path = data / "drive/golden/tfrecord-00000-of-01000_402.bin"
    env, surprises = policy.make_env(scenes=path), []
    (obs, _), memory = env.reset(), torch.zeros(env.num_envs, policy.network.memory_width)
    for action in np.load(path.with_suffix(".npz"))["policy_action"]:
        logits, memory = policy.network(env.layout.split(torch.from_numpy(obs)), memory)
        choice = torch.distributions.Categorical(logits=logits.detach())
        surprises.append(-choice.log_prob(torch.from_numpy(action)) - choice.entropy())
        obs, memory = env.step(action)[0], memory.detach()
    surprises = torch.cat(surprises)
    assert abs(surprises.mean()) < 3 * surprises.std() / len(surprises) ** 0.5 < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpudrive_75_scenes.pt", (0.993, 0.134, 0.176)),
        ("gpudrive_conditioned.pt", (1, 0.041, 0.054)),
        ("pufferdrive.bin", (1, 0, 0)),
    ],
)
def test_the_peers_policies_score_as_they_do_under_their_own_rules(data, name, expected):
    policy = wb.load_policy(data / "drive/policies" / name)
    options = policy.env_options(scenes=data / "drive/validation")
    report = evaluate(DriveEnv, options, policy.attach, repeats=5)
    for figure, rate in zip(
        ("goal_rate", "collision_rate", "off_road_rate"), expected, strict=True
    ):
        # Both sides are samples of this size. A rate of zero stands for under one episode.
        error = (2 * max(rate * (1 - rate), 1 / report.episodes) / report.episodes) ** 0.5
        assert report.means[figure] == pytest.approx(rate, abs=2 * error), figure
