from hypothesis import given, settings
from hypothesis import strategies as st

from ammeter.launch.inside.cutting import Cut, batches_to_keep, capped_size

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@seeded
@given(st.lists(st.integers(0, 80) | st.integers(60, 10**7), min_size=1, max_size=8))
def test_a_cut_keeps_the_order_of_the_ranks_lengths(lengths):
    kept = [batches_to_keep(length, lengths, 64, 11) for length in lengths]
    for length, keep in zip(lengths, kept, strict=True):
        assert keep == length if length <= 64 else 11 <= keep <= min(length, 64 + 8)
        for other, other_keep in zip(lengths, kept, strict=True):
            assert (length < other) == (keep < other_keep)


def test_equal_long_shards_get_eleven_batches():
    assert batches_to_keep(65, [], 64, 11) == batches_to_keep(5005, [5005] * 8, 64, 11) == 11


@seeded
@given(st.integers(1, 300), st.integers(1, 300), st.integers(2, 64))
def test_a_capped_batch_is_short_exactly_when_it_was(first, second, cap):
    size, usual = sorted((first, second))
    capped = capped_size(size, usual, cap)
    assert 1 <= capped <= min(size, cap)
    assert (capped < capped_size(usual, usual, cap)) == (size < usual)
    if cap >= 4:
        assert (capped == 1) == (size == 1)
        assert size == 1 or size + 1 >= usual or capped_size(size + 1, usual, cap) != capped


def test_an_endless_sampler_is_not_walked_to_its_end():
    def batches():
        yield from ([n] * 100 for n in range(11))
        raise AssertionError

    cut = Cut(batches(), full=10**9, keep=11, batch_size=100, last_size=7, cap=None)
    assert [len(batch) for batch in cut] == [100] * 10 + [7]
