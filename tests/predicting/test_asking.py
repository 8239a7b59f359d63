import numpy as np
import pandas as pd
from sklearn.svm import SVC

import fannet
from fannet.engines.fallback import WithFallback
from fannet.engines.protocol import Answer, Engine, Replies
from fannet.predicting import predictor, ranges


def test_many_hard_questions_end_with_the_budget(monkeypatch):
    """On a clock of the test's own, by which every question takes at least 5 ms."""
    now = [0.0]

    def decide(self, queries):
        for k in range(len(queries)):
            now[0] += 0.005
            reply = Replies.open(1, queries.boxes.centre.shape[1])
            if queries.seconds[k] >= 0.005:
                reply.answer[:] = Answer.UNKNOWN
                answered.append(k)
            yield np.array([k]), reply

    answered = []
    monkeypatch.setattr(WithFallback, "screen", Engine.screen)  # which settles nothing
    monkeypatch.setattr(WithFallback, "decide", decide)
    for module in (ranges, predictor):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (200, 2)), columns=["a", "b"])
    fannet.predict(SVC().fit(rows, rows.a > rows.b), rows, at=1, budget=0.5, jobs=1)
    assert now[0] <= 0.51
    assert len(answered) > 50
