import copy
import random
import re

import numpy as np
import pytest
import torch

import worldbatch as wb
from tests.adapters.scene_folders import folder_of, street
from worldbatch.adapters import gpudrive
from worldbatch.adapters.gpudrive import EnvConfig, GPUDriveTorchEnv, SceneDataLoader, img_from_fig
from worldbatch.adapters.weights.networks import GPUDriveNetwork

COAST = 3 * 13 + 6


@pytest.fixture
def make(tmp_path):
    def make_env(*documents, most=64, render_config=None, **config):
        count = len(documents := documents or (street(3), street(2)))
        loader = SceneDataLoader(folder_of(tmp_path, *documents), count, count)
        return GPUDriveTorchEnv(
            EnvConfig(**config), loader, most, "cpu", render_config=render_config
        )

    return make_env


def coast(env, steps=1):
    for _ in range(steps):
        env.step_dynamics(torch.full(env.cont_agent_mask.shape, COAST))


def controlled_ids(env):
    agents = env.native.agents()
    cars = agents[agents.row >= 0]
    return cars.id[np.argsort(cars.row)].tolist()


# The loader


@pytest.fixture
def five_files(tmp_path):
    for name in [*(f"tfrecord-{number}" for number in range(5)), "notes"]:
        (tmp_path / name).touch()
    return tmp_path


def numbers(batch):
    return [int(path[-1]) for path in batch]


def test_a_loader_goes_through_the_first_files_by_name(five_files):
    loader = SceneDataLoader(five_files, batch_size=2, dataset_size=100)
    assert [numbers(batch) for batch in loader] == [[0, 1], [2, 3], [4]]
    assert len(loader) == 2
    assert numbers(next(iter(loader))) == [0, 1]


@pytest.mark.parametrize(("size", "files"), [(2, [0, 1] * 3), (100, [0, 1, 2, 3, 4, 0])])
def test_too_few_files_are_repeated_to_fill_a_batch(five_files, size, files):
    assert numbers(next(SceneDataLoader(five_files, 6, size))) == files


def test_a_seed_picks_the_files_that_it_picks_in_gpudrive(five_files):
    order = list(range(5))
    random.Random(7).shuffle(order)
    loader = SceneDataLoader(five_files, 4, 5, sample_with_replacement=True, seed=7, shuffle=True)
    for number in range(9):
        stream = random.Random(7 + number)
        assert numbers(next(loader)) == [order[stream.randint(0, 4)] for _ in range(4)]


def test_a_loader_names_what_is_wrong(five_files):
    with pytest.raises(wb.InputError, match="missing"):
        SceneDataLoader(five_files / "missing", 1, 1)
    with pytest.raises(wb.InputError, match="file_prefix='nuplan'"):
        SceneDataLoader(five_files, 1, 1, file_prefix="nuplan")
    with pytest.raises(wb.InputError, match="dataset_size"):
        SceneDataLoader(five_files, 1, 0)
    with pytest.raises(wb.InputError, match="batch_size"):
        SceneDataLoader(five_files, 10**30, 1)


# Slots


def test_slots_start_with_the_self_driving_car_and_hold_the_presets_rows(make):
    env = make()
    assert env.cont_agent_mask[:, :5].int().tolist() == [[1, 0, 1, 1, 0], [1, 0, 1, 0, 0]]
    assert controlled_ids(env) == [12, 10, 11, 11, 10]
    native = wb.make("drive", preset="gpudrive", scenes=env.data_batch, action_type="continuous")
    obs, mask = env.reset(), env.cont_agent_mask
    assert np.array_equal(obs[mask], native.reset()[0])
    assert torch.equal(env.get_obs(mask), obs[mask])
    assert torch.equal(env.get_obs(~mask), torch.zeros(123, 2984))
    assert torch.equal(env.get_dones(), 1 - mask.float())


def test_agents_beyond_max_cont_agents_replay_their_logs(make):
    env = make(most=2)
    assert controlled_ids(env) == [12, 10, 11, 10]
    coast(env, 11)
    agents = env.native.agents()
    assert agents.x[(agents.id == 11) & (agents.scene == 0)] == pytest.approx([-2], abs=1e-3)


def test_a_copy_has_the_same_agents_and_goes_its_own_way(make):
    env = make(most=2)
    coast(env, 2)
    twin = copy.deepcopy(env)
    coast(twin)
    assert not torch.equal(twin.get_obs(), env.get_obs())
    coast(env)
    assert torch.equal(twin.get_obs(), env.get_obs())


def test_all_valid_controls_parked_cars_too(make):
    assert controlled_ids(make(street(2), init_mode="all_valid")) == [11, 99, 10]


def test_a_scene_with_nobody_to_control_keeps_its_world(make):
    env = make(street(0), street(2))
    coast(env)
    assert env.cont_agent_mask.sum(dim=1).tolist() == [0, 2]
    assert env.reset(env_idx_list=[0])[1, 0, 3] * 1000 == pytest.approx(89)
    env.vis.figsize = (1, 1)
    empty, busy = map(img_from_fig, env.vis.plot_simulator_state([0, 1]))
    assert (empty != busy).any()


def test_logs_are_centred_padded_and_marked_where_they_are_not_valid(make):
    scene = street(1)
    scene["objects"][1]["valid"][5] = False
    _, position, velocity, _ = make(scene).get_expert_actions()
    xs = [40] * 91 + [x for x in range(91) if x != 5] + [*range(-60, 121, 20)] * 2
    assert position[0, 0, 7, 0] == pytest.approx(7 - np.mean(xs), abs=1e-4)
    assert velocity[0, 0, 7].tolist() == [10, 0]
    assert position[0, 0, 5].tolist() == [-1e4, -1e4]
    assert not position[0, 2:].any()


def test_removed_agents_stay_away_until_the_batch_is_swapped(make):
    env = make(street(4), street(1))
    env.remove_agents_by_id(0.5)
    assert env.reset(env.cont_agent_mask).shape == (2, 2984)
    env.remove_agents_by_id(1.0, remove_controlled_agents=False)
    assert len(env.native.agents()) == 2
    env.swap_data_batch(env.data_batch)
    assert env.num_valid_controlled_agents_across_worlds == 5


# Steps


def test_indices_and_their_values_take_the_same_step(make):
    env, results = make(), []
    indices = torch.randint(91, (2, 64), generator=torch.Generator().manual_seed(0))
    for actions in indices, indices[..., None], indices.numpy(), env.action_keys_tensor[indices]:
        env.reset()
        env.step_dynamics(actions)
        env.step_dynamics(None)
        results.append(env.get_obs())
    assert all(torch.equal(result, results[0]) for result in results)
    speeds = 10 + 0.2 * env.action_keys_tensor[indices][env.cont_agent_mask][:, 0]
    assert results[0][env.cont_agent_mask][:, 0] * 100 == pytest.approx(speeds, abs=1e-4)


def test_only_the_listed_worlds_are_reset(make):
    env = make()
    first = env.reset()
    coast(env, 3)
    later = env.get_obs()
    obs = env.reset(env_idx_list=torch.tensor([1]))
    assert torch.equal(obs[0], later[0])
    assert torch.equal(obs[1], first[1])
    assert env.world_time_steps.tolist() == [3, 0]


def test_a_goal_pays_once_and_its_flag_stays(make):
    env, paid = make(street(1, speed=1.0), dist_to_goal_threshold=2.05), []
    for _ in range(91):
        coast(env)
        paid.append(env.get_rewards()[0, 0].item())
        assert env.get_dones()[0, 0] == env.get_infos().goal_achieved[0, 0] == sum(paid)
    assert np.flatnonzero(paid).tolist() == [69]
    env.reset()
    assert not env.get_infos().goal_achieved.any()


@pytest.mark.parametrize(("behavior", "ended"), [("remove", 1), ("ignore", 0)])
def test_crossing_an_edge_costs_its_weight_and_ends_as_asked(make, behavior, ended):
    env = make(street(1), collision_behavior=behavior, reward_type="weighted_combination")
    rewards = []
    for step in range(30):
        env.step_dynamics(torch.tensor([0, -0.5 * (step < 6), 0]).expand(1, 64, 3))
        rewards.append(env.get_rewards(off_road_weight=-3)[0, 0].item())
    assert set(rewards) == {0, -3}
    assert env.get_dones()[0, 0] == env.get_infos().off_road[0, 0] == ended


def test_the_distance_to_the_log_is_rewarded(make):
    env = make(street(1), reward_type="distance_to_logs")
    coast(env, 4)
    assert env.get_rewards()[0, 0] == pytest.approx(0.01, rel=1e-3)
    behind = env.get_rewards(world_time_steps=torch.tensor([6]), log_distance_weight=1)
    assert behind[0, 0] == pytest.approx(np.exp(-2), rel=1e-3)


def test_init_steps_and_episode_len_bound_an_episode(make):
    env = make(street(1), init_steps=10, episode_len=15)
    assert env.reset()[0, 0, 3] * 1000 == pytest.approx(80)
    env.advance_sim_with_log_playback(4)
    assert env.get_obs()[0, 0, 3] * 1000 == pytest.approx(76, abs=0.01)
    assert not env.get_dones()[0, 0]
    coast(env)
    assert env.get_dones().all()


# Observations


def test_parts_can_be_left_out_and_left_in_metres(make):
    env = make(street(2), norm_obs=False, road_map_obs=False)
    obs = env.reset()[0, 0]
    assert env.observation_space.shape == obs.shape == (6 + 63 * 6,)
    car = [0.7 * 4.5, 0.7 * 2]
    assert obs[:12] == pytest.approx([10, *car, 90, 0, 0, 10, 12, 0, 0, *car], abs=1e-4)


def test_reward_weights_follow_the_egos_features(make):
    env = make(reward_type="reward_conditioned")
    mask = env.cont_agent_mask
    drawn = env.reset(mask)[:, 6:9]
    assert ((drawn >= torch.tensor([-1, 1, -1])) & (drawn <= torch.tensor([0, 2, 0]))).all()
    assert len(drawn.unique()) == 15
    obs = env.reset(mask, [1], condition_mode="preset", agent_type="cautious")
    assert torch.equal(obs[:3, 6:9], drawn[:3])
    assert obs[3, 6:9] == pytest.approx([-0.9, 1.4, -0.9])
    obs = env.reset(mask, condition_mode="fixed", agent_type=torch.tensor([-1, 1.75, -1]))
    assert torch.equal(obs[:, 9:], make().reset(mask)[:, 6:])
    coast(env, 91)
    assert env.get_rewards()[mask].tolist() == [1.75] * 5


def test_a_conditioned_policy_reads_the_adapters_rows_as_those_of_its_own_env(make, tmp_path):
    env = make(reward_type="reward_conditioned", collision_behavior="ignore")
    weights = torch.tensor([-0.5, 1.5, -0.5])
    obs = env.reset(env.cont_agent_mask, condition_mode="fixed", agent_type=weights)
    torch.save(GPUDriveNetwork(16, 24, is_conditioned=True).state_dict(), tmp_path / "a.pt")
    policy = wb.load_policy(tmp_path / "a.pt")
    own = policy.make_env(scenes=env.data_batch)
    np.testing.assert_array_equal(obs, own.reset()[0])
    assert policy.manifest.env.layout == own.layout


# Pictures


@pytest.mark.parametrize("render_3d", [False, True])
def test_a_picture_is_centred_on_the_agent_asked_for(make, render_3d):
    env = make(render_config=gpudrive.RenderConfig(render_3d=render_3d))
    env.vis.figsize = (2, 2)
    figures = env.vis.plot_simulator_state([0, 0], center_agent_indices=[0, 1], zoom_radius=4)
    driven, parked = (img_from_fig(figure)[100, 100].astype(int) for figure in figures)
    assert np.ptp(driven) > 50 > np.ptp(parked)


def test_logs_trails_and_policies_each_mark_a_picture(make, tmp_path):
    env = make()
    env.vis.figsize = (3, 3)
    plain = img_from_fig(env.vis.plot_simulator_state([0], zoom_radius=60)[0])
    for marks in (
        {"plot_log_replay_trajectory": True},
        {"agent_positions": env.get_expert_actions()[1]},
        {"policy_masks": {"mine": (None, env.cont_agent_mask)}},
    ):
        (figure,) = env.vis.plot_simulator_state([0], zoom_radius=60, **marks)
        assert (img_from_fig(figure) != plain).any()
    figure.savefig(tmp_path / "world.png", dpi=100)
    assert (tmp_path / "world.png").read_bytes()[:4] == figure._repr_png_()[:4] == b"\x89PNG"


def test_an_agents_picture_shows_only_what_it_observes(make):
    def has_car_ahead(radius):
        figure = make(street(2), obs_radius=radius).vis.plot_agent_observation(0, 0, (4, 4))
        column = round(200 + 400 * 12 / (2.1 * radius))
        return img_from_fig(figure)[194, column].tolist() == list(wb.drive.drawing.REPLAYED)

    assert has_car_ahead(12.1)
    assert not has_car_ahead(11.9)


# Refusals


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"lidar_obs": True}, "lidar_rays"),
        ({"bev_obs": True}, "raster_size"),
        ({"use_vbd": True}, 'traffic="idm"'),
        ({"init_mode": "all_objects"}, "all_valid"),
        ({"road_obs_algorithm": "k_nearest_roadpoints"}, 'encoding="plain"'),
        ({"most": 0}, 'dynamics="log"'),
        ({"render_config": gpudrive.RenderConfig(gpudrive.RenderMode.MADRONA_RGB)}, "raster_size"),
        ({"dynamics_model": "unicycle"}, "dynamics_model='unicycle': choose from 'classic'"),
        ({"collision_behavior": "bounce"}, "collision_behavior='bounce'"),
        ({"reward_type": "dense"}, "reward_type='dense'"),
        ({"obs_radius": -1}, "obs_radius=-1"),
        ({"steer_actions": torch.zeros(0)}, "steer_actions"),
        ({"init_steps": 91}, "episode_len"),
        ({"max_num_agents_in_scene": 10**9}, "max_num_agents_in_scene"),
        ({"reward_type": "reward_conditioned", "off_road_weight_ub": np.nan}, "off_road_weight_ub"),
    ],
)
def test_a_setting_is_refused_with_its_name_or_its_replacement(make, config, named):
    with pytest.raises(wb.InputError, match=re.escape(named)):
        make(**config)


@pytest.mark.parametrize("value", [np.nan, np.inf, 10**40, "x", None])
def test_a_weight_that_is_no_finite_number_is_named(make, value):
    env = make(reward_type="distance_to_logs")
    for term in "collision", "goal_achieved", "off_road", "log_distance":
        with pytest.raises(wb.InputError, match=f"{term}_weight must be a finite number"):
            env.get_rewards(**{f"{term}_weight": value})


def test_a_bad_call_names_its_cause_and_changes_nothing(make):
    env = make()
    before = env.reset()
    for call, named in [
        (lambda: env.step_dynamics(torch.zeros(2, 32)), "64 slots"),
        (lambda: env.step_dynamics(torch.zeros(2, 64, 2)), "3 values"),
        (lambda: env.step_dynamics(torch.full((2, 64), 91)), "91 is outside 0 to 90"),
        (lambda: env.step_dynamics(torch.full((2, 64, 3), torch.nan)), "NaN"),
        (lambda: env.reset(env_idx_list=[2]), "env_idx_list"),
        (lambda: env.get_obs(torch.ones(2, 64)), "mask"),
        (lambda: env.swap_data_batch(env.data_batch[:1]), "2 files"),
        (lambda: env.swap_data_batch(["gone.json"] * 2), "gone.json"),
        (lambda: env.vis.plot_simulator_state([2]), "env_indices"),
        (lambda: env.vis.plot_simulator_state([0], zoom_radius=0), "zoom_radius"),
        (lambda: env.vis.plot_agent_observation(40, 0), "agent_idx"),
        (lambda: env.sim, "env.native.agents()"),
        (lambda: gpudrive.SceneConfig(batch_size=1), "SceneDataLoader"),
        (lambda: gpudrive.NeuralNet.from_pretrained("name"), "load_policy"),
    ]:
        with pytest.raises(wb.InputError, match=re.escape(named)):
            call()
    assert torch.equal(env.get_obs(), before)
    env.close()
    env.close()
    with pytest.raises(wb.Error, match="closed"):
        env.get_obs()
