import numpy as np

from glotfit.plan import ExamplePlan, StreamPlan


def test_an_epoch_has_every_row_once_and_depends_on_seed_and_step_alone():
    plan = ExamplePlan(np.ones(50), 8, seed=3)
    rows = np.concatenate([plan.batch(step).rows for step in range(7, 14)])
    assert sorted(rows) == list(range(50))
    assert list(ExamplePlan(np.ones(50), 8, seed=3).batch(9).rows) == list(rows[16:24])
    assert list(plan.order(0)) != list(rows) != list(ExamplePlan(np.ones(50), 8, seed=4).order(1))


def test_balancing_evens_the_groups_with_a_fresh_sample_each_epoch():
    groups = np.repeat([7, 2, 5], [240, 50, 10])
    plan = ExamplePlan(np.ones(300), 8, 0, groups)
    first, second = plan.order(0), plan.order(1)
    assert [(groups[first] == group).sum() for group in (7, 2, 5)] == [100, 100, 100]
    assert set(first[first < 240]) != set(second[second < 240])
    assert len(set(first[first < 240])) == 100


def test_temperature_sampling_lifts_small_groups():
    groups = np.repeat([0, 1], [900, 100])
    assert groups[ExamplePlan(np.ones(1000), 8, 0, groups, power=0.5).order(0)].sum() == 250


def test_streams_cover_their_length_as_the_sequence_grows():
    plan = StreamPlan(streams=2, stream_length=25, length=5, longest=12)
    batches = [plan.batch(step) for step in range(14)]
    lengths = [[int(b.tokens[0]) for b in batches if b.epoch == epoch] for epoch in range(4)]
    assert lengths == [[5] * 5, [10, 10, 5], [12, 12, 1], [12, 12, 1]]
