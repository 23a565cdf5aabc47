"""A short, seeded run of each fuzz target."""

import random

import fuzz
import pytest


@pytest.mark.parametrize("target", fuzz.SEEDS, ids=lambda target: target.__name__)
def test_seeds_and_their_mutations(target):
    rng = random.Random(1)
    for seed in fuzz.SEEDS[target]:
        target(seed)
        for _ in range(200):
            at, source = rng.randrange(len(seed)), rng.randrange(len(seed))
            target(
                seed[:at] + seed[source : source + rng.randrange(4)] + seed[at + rng.randrange(4) :]
            )
