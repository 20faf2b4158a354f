"""An asv suite that reports the values in the measured commit's state.json.

test_regressions.py copies this file into a temporary repository, where asv imports it.
"""

import json
import os
from pathlib import Path

from benchmarks.suite.batch import Batch, declare_metric

# Maps each learner to [factor on its passes, seconds].
STATE = json.loads(Path(os.environ["ASV_BUILD_DIR"], "state.json").read_text())


def measure_learner(learner, seed):
    passes_factor, seconds = STATE[learner]
    return {"track_passes": passes_factor * (100 + seed), "track_seconds": seconds}


class StubLearners:
    params = (list(STATE),)

    def setup_cache(self):
        batch = Batch(self)
        for learner in STATE:
            for seed in range(8):
                batch.add_sample(["track_passes", "track_seconds"], (learner,), measure_learner, learner, seed)
        return batch

    @declare_metric("passes", per_seed=True)
    def track_passes(self, batch, learner):
        return batch.get_result("track_passes", learner)

    @declare_metric("seconds")
    def track_seconds(self, batch, learner):
        return batch.get_result("track_seconds", learner)
