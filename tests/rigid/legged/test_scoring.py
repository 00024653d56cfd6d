"""Evaluation of walking, whose tracking errors leave out the commands to stand."""

import numpy as np

from tests.rigid.legged.robots import calm, stand


def test_errors_count_while_moving_and_falls_always():
    env = calm(rows=2)
    env.steer([[0, 0, 0], [0, 0, 0]])
    scorer = env.scorer(env, env.reset()[1])
    errors = []
    for step in range(20):
        if step == 10:
            env.steer([[0, 0, 0], [1, 0, 0]])
        _, reward, *_, info = stand(env, 1)
        assert info["standing"].tolist() == [True, step < 10]
        errors.append(info["velocity_error"])
        scorer.add(np.ones(2, bool), reward, info | {"fallen": np.array([False, step == 3])})
    results = scorer.results()
    wanted = np.mean(errors, axis=0)[0], np.mean(errors[10:], axis=0)[1]
    np.testing.assert_allclose(results["velocity_error"], wanted, rtol=1e-5)
    assert wanted[1] > 0.9
    assert results["fall_rate"].tolist() == [0, 1]
