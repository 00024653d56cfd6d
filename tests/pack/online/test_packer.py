import contextlib
import copy
import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldbatch as wb
from tests.fuzzing import damaged_tree
from tests.pack import checker, reference
from tests.pack.test_items import generate
from worldbatch.evaluate import evaluate
from worldbatch.pack import Box, PackEnv, Packer
from worldbatch.pack.online.grid import PlannerPolicy

PALLET = (1200, 800, 1000)


def cut(count, **options):
    return [sizes[sizes[:, 0] > 0].tolist() for sizes in generate("cut2", count, **options)]


def cartons(count, seed=0):
    rng = np.random.default_rng(seed)
    kinds = rng.integers((180, 140, 110), (520, 390, 330), (5, 3)).tolist()
    return [kinds[kind] for kind in rng.integers(5, size=count)]


def fill(packer, boxes, known=0):
    """Place boxes until one does not fit, and return where they went."""
    placed = (packer.place(box, boxes[i + 1 : i + 1 + known]) for i, box in enumerate(boxes))
    return list(itertools.takewhile(bool, placed))


def faults(size, boxes, placements, **rules):
    """Return what the independent checker finds in one bin."""
    boxes = [box if isinstance(box, Box) else Box(box) for box in boxes[: len(placements)]]
    items = [
        checker.Item(str(index), box.size, box.weight or 0, box.vertical, box.max_load)
        for index, box in enumerate(boxes)
    ]
    listed = [
        {"name": str(index), "position": (at.x, at.y, at.z), "size": at.size}
        for index, at in enumerate(placements)
    ]
    filled = sum(math.prod(at.size) for at in placements) / math.prod(size)
    plan = {"bins": [{"size": size, "utilisation": filled, "boxes": listed}], "unplaced": []}
    return checker.faults(plan, items, **rules)


@pytest.mark.parametrize(
    ("stability", "rotation"), [(None, False), ("paper", True), ("centre", "all")]
)
def test_on_cells_it_keeps_the_envs_rule_and_stops_only_when_nothing_is_legal(stability, rotation):
    packer = Packer(bin=(12, 8, 10), items="rs", rotation=rotation, stability=stability, budget=24)
    heights, rule = np.zeros((12, 8), int), (10, stability or "paper")
    for item in generate("rs", 1)[0]:
        sizes = reference.sizes_as_turned(item, rotation)
        bases = np.array([reference.resting_heights(heights, size, *rule) for size in sizes])
        at = packer.place(item)
        assert (at is None) == (bases < 0).all()
        if at:
            assert (at.z, at.size) == (bases[at.orientation, at.x, at.y], sizes[at.orientation])
            assert {type(number) for number in (at.x, at.y, at.z, *at.size)} == {int}
            heights[at.x : at.x + at.size[0], at.y : at.y + at.size[1]] = at.z + at.size[2]
    assert packer.utilisation > 0.6


@pytest.mark.parametrize(
    ("size", "rules"),
    [
        (PALLET, {}),
        (PALLET, {"gap": 7, "overhang": 20, "height_tolerance": 5, "min_support": 0.6}),
        (PALLET, {"max_weight": 120, "max_load": 12, "min_support": 1}),
        ((1.2, 0.8, 1.0), {}),
        ((12, 8, 10), {"max_weight": 150, "max_load": 9}),
        ((12, 8, 10), {"min_support": 1}),
    ],
)
def test_its_plans_pass_the_checker_in_any_unit(size, rules):
    sides = {1200: cartons(40), 1.2: np.divide(cartons(40), 1000), 12: generate("rs", 1)[0]}
    boxes = [Box(each, weight=3 + index % 5) for index, each in enumerate(sides[size[0]])]
    boxes[1] = Box(boxes[1].size, 0, vertical=(False, False, True), max_load=0)
    placements = fill(Packer(bin=size, rotation="all", budget=384, **rules), boxes, known=2)
    assert len(placements) >= 8
    assert faults(size, boxes, placements, **{"min_support": 0.5} | rules) == []


@pytest.mark.parametrize(("side", "box"), [(9, 3), (10, 3), (1200, 400), (1000, 333), (0.3, 0.1)])
def test_27_equal_boxes_go_in_where_27_fit(side, box):
    boxes = [(box,) * 3] * 28
    placements = fill(Packer(bin=(side,) * 3, rotation=True), boxes)
    assert len(placements) == 27
    assert faults((side,) * 3, boxes, placements, min_support=0.5) == []


def test_a_box_that_is_no_whole_number_of_cells_is_placed_too():
    boxes = [(4, 4, 2), (2.5, 3.25, 1.5), (3, 3, 3), *[(5, 4, 2.5)] * 5]
    placements = fill(Packer(), boxes)
    assert len(placements) == 8
    assert faults((10, 10, 10), boxes, placements, min_support=0.5) == []


def test_a_box_that_fits_nowhere_changes_nothing():
    packer, boxes = Packer(max_weight=10, budget=24), [Box(size, 0) for size in cut(1)[0]]
    assert packer.place((11, 1, 1), weight=0) is packer.place((10**6,) * 3, weight=0) is None
    assert packer.place((2, 2, 2), weight=11) is None
    assert fill(packer, boxes) == fill(Packer(budget=24), boxes)


@pytest.mark.parametrize("options", [{"items": "cut2"}, {"items": None, "preview": 3}])
def test_eval_scores_the_plans_that_a_packer_makes(options):
    sequences, preview = cut(3), options.get("preview", 1)
    env = wb.make("pack", items=sequences, rotation=True, preview=preview)
    policy, (obs, info) = PlannerPolicy(env, 48, options["items"]), env.reset()
    plans, live = {}, np.ones(3, bool)
    while live.any():
        obs, _, ended, _, info = env.step(policy(obs, info))
        plans |= {row: env.boxes()[row].tolist() for row in np.flatnonzero(ended & live)}
        live &= ~ended
    packer = Packer(items=options["items"], rotation=True, budget=48)
    for row, boxes in enumerate(sequences):
        packer.reset()
        placements = fill(packer, boxes, known=preview - 1)
        assert [[at.bin, at.x, at.y, at.z, *at.size] for at in placements] == plans[row]


def test_under_the_stack_rule_it_plans_as_eval_does_and_the_env_takes_every_move():
    rng = np.random.default_rng(0)
    items = np.dstack([rng.integers(1, 6, (1, 60, 3)), rng.choice([0.125, 1], (1, 60))])
    env = wb.make("pack", items=items, rotation=True, stability="stack", autoreset_mode="disabled")
    policy, (obs, info) = PlannerPolicy(env, 24), env.reset()
    while info["active"][0]:
        obs, *_, info = env.step(policy(obs, info))
    boxes = [Box(item[:3], weight=item.prod()) for item in items[0]]
    placements = fill(Packer(rotation=True, stability="stack", budget=24), boxes)
    assert [[0, at.x, at.y, at.z, *at.size] for at in placements] == env.boxes()[0].tolist()
    assert len(placements) > 15
    assert env.counts["illegal_actions"] == 0


@pytest.mark.parametrize(("weight", "stands"), [(1, True), (50, False)])
def test_under_the_stack_rule_a_heavy_box_may_not_tip_a_light_one(weight, stands):
    packer = Packer(bin=(5, 1, 3), stability="stack", budget=0)
    state = json.loads(packer.__getstate__())
    for x, z, size in (0, 0, (3, 1, 1)), (0, 1, (5, 1, 1)), (0, 2, (3, 1, 1)):
        at = {"bin": 0, "x": x, "y": 0, "z": z, "orientation": 0, "size": size}
        state["contents"].append([{"size": size, "weight": 5}, at])
    packer.__setstate__(json.dumps(state).encode())
    assert bool(packer.place((2, 1, 1), weight=weight)) == stands


@pytest.mark.parametrize("scale", [1, 100])
def test_it_leaves_room_for_what_it_is_told_will_come(scale):
    """The slab needs the halves side by side, and the post needs them stacked."""
    size, half, slab = (
        np.multiply(each, scale) for each in ((10, 10, 10), (5, 10, 4), (10, 10, 6))
    )
    post = np.multiply((5, 10, 10), scale)
    for last in slab, post:
        assert len(fill(Packer(bin=size), [half, half, last], known=2)) == 3


def test_off_the_grid_it_uses_what_it_is_told_too():
    half, slab, post = (499, 997, 401), (997, 997, 599), (501, 997, 999)
    for last in slab, post:
        assert len(fill(Packer(bin=(1000,) * 3), [half, half, last], known=2)) == 3


def test_three_known_items_nearly_rebuild_a_cut_that_arrives_by_layers():
    """Choosing only the first move, and leaving the next two to the score, fills 86%."""
    options = {"items": generate("cut1", 60), "preview": 3}
    report = evaluate(PackEnv, options, lambda env: PlannerPolicy(env, 96, "cut1"))
    assert report.means["utilisation"] > 0.92


@pytest.mark.slow
def test_rollouts_beat_the_score_alone_and_so_does_knowing_more():
    """Two plans for one sequence differ by 0.12 by luck alone, so a small gain needs many."""

    def utilisation(sequences, budget, **options):
        options = {"items": generate("rs", sequences), **options}
        report = evaluate(PackEnv, options, lambda env: PlannerPolicy(env, budget, "rs"))
        return report.means["utilisation"]

    searched = utilisation(750, 768)
    assert utilisation(750, 0) + 0.01 < searched < utilisation(150, 768, preview=3) - 0.02


@pytest.mark.parametrize(("size", "boxes"), [((10, 10, 10), None), (PALLET, cartons(30))])
def test_undo_save_and_copy_leave_the_plan_as_it_was(size, boxes, tmp_path):
    boxes, settings = boxes or cut(1)[0], {"bin": size, "rotation": True, "budget": 384}
    expected, packer = fill(Packer(**settings), boxes), Packer(**settings)
    fill(packer, boxes[:8])
    assert [packer.undo(), packer.undo()] == [expected[7], expected[6]]
    packer.save(tmp_path / "pallet.json")
    for each in Packer.restore(tmp_path / "pallet.json"), copy.deepcopy(packer), packer:
        assert repr(each.placements) == repr(expected[:6])
        assert fill(each, boxes[6:]) == expected[6:]


def test_closing_a_bin_hands_over_its_boxes_and_opens_an_empty_one():
    packer = Packer(bins=2)
    small, large = packer.place((10, 10, 6)), packer.place((10, 10, 7))
    assert packer.place((10, 10, 5)) is None
    assert packer.close_bin() == [large]
    assert (packer.open_bins, packer.placements) == ([small.bin, 2], [small])
    assert packer.place((10, 10, 5)).bin == 2
    assert packer.utilisation == pytest.approx(0.55)
    with pytest.raises(wb.InputError, match="is not open"):
        packer.close_bin(large.bin)


def test_examples_stand_for_the_distribution_and_are_saved(tmp_path):
    sequences = generate("rs", 4, 30)
    plans = []
    for items in sequences, sequences.reshape(-1, 3).tolist():
        Packer(items=items, budget=48).save(tmp_path / "new.json")
        plans.append(fill(Packer.restore(tmp_path / "new.json"), sequences[0].tolist()))
    assert plans[0] == plans[1] != fill(Packer(items=[(2, 2, 2)], budget=48), sequences[0].tolist())


def test_a_saved_pallet_that_breaks_the_rules_is_refused(tmp_path):
    packer, path = Packer(), tmp_path / "pallet.json"
    packer.place((3, 3, 3))
    packer.save(path)
    good = path.read_text()
    for bad, cause in (
        (good.replace('"z":0', '"z":2'), "hang in the air"),
        (good[:-9], "not a saved"),
    ):
        path.write_text(bad)
        with pytest.raises(wb.InputError, match=cause):
            Packer.restore(path)


@pytest.mark.fuzz
@given(st.data())
def test_a_damaged_saved_pallet_is_restored_or_refused(tmp_path_factory, data):
    packer, path = (
        Packer(PALLET, items=cartons(2), gap=5),
        tmp_path_factory.getbasetemp() / "a.json",
    )
    for box in cartons(3):
        packer.place(box, weight=2)
    packer.save(path)
    path.write_text(json.dumps(data.draw(damaged_tree(json.loads(path.read_text())))))
    with contextlib.suppress(wb.InputError):
        assert 0 <= Packer.restore(path).utilisation <= 1


def test_a_box_without_a_weight_is_refused_under_a_limit():
    on_glass = Packer(PALLET)
    assert on_glass.place((100, 100, 99), max_load=5)
    for packer in Packer(PALLET, max_weight=5), on_glass:
        with pytest.raises(wb.InputError, match="has no weight"):
            packer.place((100, 100, 99))
        assert packer.place((100, 100, 99), weight=0)


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Packer(bin=(10, -1, 10)), "bin is"),
        (lambda: Packer(budjet=3), "did you mean 'budget'"),
        (lambda: Packer(budget=-1), "budget="),
        (lambda: Packer(items="cut3"), "neither a file"),
        (lambda: Packer(items=[]), "items="),
        (lambda: Packer(items=[(1, 2, -3)]), "items: "),
        (lambda: Packer(min_support=2), "min_support"),
        (lambda: Packer(stability="paper", gap=1), "stability='paper' needs"),
        (lambda: Packer(stability="paper").place((2.5, 2, 2)), "needs whole cells"),
        (lambda: Packer().place((2, 2)), "size"),
        (lambda: Packer().place((2, 2, math.nan)), "size"),
        (lambda: Packer().place((2, 2, 2), upcoming=(2, 2, 2)), "size"),
        (lambda: Packer().place((2, 2, 2), weight=-1), "weight"),
        (lambda: Packer().place((2, 2, 10**400)), "size"),
        (lambda: Packer().place(np.array(2)), "size"),
        (lambda: Box((2, 2, 2), vertical=True), "three flags"),
        (lambda: Packer(overhang=11), "more than the whole bin"),
        (lambda: Packer(policy=3), "policy=3: expected a run"),
        (lambda: Packer(policy="nowhere"), "no such checkpoint"),
        (lambda: Packer(policy="drive"), "trained on 'drive'"),
        (lambda: Packer(policy="pack", gap=1), "a policy plans on cells"),
        (lambda: Packer(policy="pack").place((2.5, 2, 2)), "round them up"),
        (
            lambda: Packer(policy="pack", bin=(1, 1, 1)).place((0.2,) * 3, [(0.23, 0.2, 0.2)]),
            "0.23",
        ),
        (lambda: Packer().place(Box((2, 2, 2), stop=1)), "stop"),
        (lambda: fill(Packer(stability="stack"), [Box((2, 2, 2), 1), (2, 2, 2)]), "weight or none"),
        (lambda: Packer().undo(), "no box to take back"),
    ],
)
def test_bad_input_is_named(use, cause):
    with pytest.raises(wb.InputError, match=cause):
        use()


def test_it_needs_no_extra():
    program = """
import sys
sys.modules.update(torch=None, safetensors=None, PIL=None)
import worldbatch as wb
assert wb.pack.Packer(items="cut2").place((2, 3, 4)).z == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)


def test_a_policy_packs_its_own_bin_in_another_unit():
    packer = Packer(policy="pack", bin=(1, 1, 1), budget=0)
    assert packer.place((0.5, 0.4, 0.4)).size == (0.5, 0.4, 0.4)
    assert packer.place((4.003, 0.3, 0.25)) is None


def test_with_no_rule_too_the_planner_plays_an_env_as_a_packer_does():
    items = np.random.default_rng(0).integers(1, 6, (1, 20, 3))
    env = wb.make("pack", num_envs=1, items=items, stability="none", rotation="all")
    policy, (obs, info) = PlannerPolicy(env, 24), env.reset()
    while info["active"][0]:
        obs, *_, info = env.step(policy(obs, info))
    placements = fill(Packer(rotation="all", stability="none", budget=24), items[0].tolist())
    assert [[0, at.x, at.y, at.z, *at.size] for at in placements] == env.boxes()[0].tolist()
