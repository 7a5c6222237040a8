from hypothesis import given, settings
from hypothesis import strategies as st

from ammeter.compare.judging import Symptom
from ammeter.compare.runs import Damage, ModuleRecord, Name, Run
from ammeter.compare.search import Search

LEAVES = [Name("model", f"{block}.{layer}") for block in range(12) for layer in ("a", "b", "c")]
MODULES = {name: name.path[-1] for name in LEAVES} | {name.parent: "block" for name in LEAVES}
MODULES[Name("model", "")] = "net"
SYMPTOM = Symptom("loss", 0, "")


def search(faults, shown, budget=1000):
    """`shown` is how many of the remaining faults a run gives evidence of."""
    attempts = []

    def attempt(kept, troubled):
        attempts.append(kept)
        left = [name for name in LEAVES if name in faults and not any(each.contains(name) for each in kept)]
        run = Run(modules={name: ModuleRecord("", forward=Damage(1.0)) for name in left[:shown]})
        return run, SYMPTOM if left else None

    return Search(attempt, MODULES, 0.05, budget).find(*attempt((), None)), len(attempts) - 1


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.sets(st.sampled_from(LEAVES), min_size=1, max_size=7), st.sampled_from([0, 1, 99]))
def test_it_finds_exactly_the_faults_with_or_without_evidence(faults, shown):
    found, _ = search(faults, shown)
    assert (set(found.names), found.is_minimal) == (faults, True)


def test_one_evident_fault_takes_one_rerun():
    assert search({LEAVES[7]}, shown=1)[1] == 1


def test_out_of_reruns_it_gives_a_set_that_works_and_says_so():
    faults = set(LEAVES[::3])
    found, attempts = search(faults, shown=1, budget=5)
    assert (set(found.names), found.is_minimal, attempts) == (faults, False, 5)


def test_no_set_is_offered_where_none_works():
    assert Search(lambda *_: (Run(), SYMPTOM), MODULES, 0.05, 100).find(Run(), SYMPTOM) is None


def test_a_name_contains_only_its_own_descendants():
    assert Name("model", "1").contains(Name("model", "1.a"))
    assert not Name("model", "1").contains(Name("model", "11.a"))
    assert not Name("model", "").contains(Name("critic", "1"))
