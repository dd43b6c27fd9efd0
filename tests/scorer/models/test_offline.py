"""After one run against a mock of the hub, the same models load without it."""

import hashlib
import importlib
import itertools
import json
import re
from pathlib import Path

import huggingface_hub as hub
import polars as pl
import pytest

from pairscore import PairscoreError, Scorer, score_files
from pairscore.engine import chunks
from pairscore.engine.engine import Engine
from tests.tiny import Reference, save_model
from tests.tiny_adapters import adapted_scores, save_adapter

TEXTS = ["the cat sleeps.", "the cats sleep on the mat."]


class MockHub:
    """Answers the hub client's requests from folders, within this process."""

    def __init__(self, http):
        self.http, self.is_down = http, False
        self.commits = {}  # by repository and revision
        self.folders = {}  # by commit
        self.refused = []

    def publish(self, name, folder, *revisions):
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.folders[commit] = Path(folder)
        self.commits |= {(name, revision): commit for revision in (commit, *revisions)}
        return commit

    def answer(self, request):
        path = request.url.path
        if self.is_down:
            self.refused.append(path)
            raise self.http.ConnectError("the hub is down")
        if asked := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path):
            return self._describe(asked[1], asked[2] or "main")
        if asked := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
            return self._send(*asked.groups())
        return self.http.Response(404, headers={"X-Error-Code": "EntryNotFound"})

    def _describe(self, name, revision):
        if (commit := self.commits.get((name, revision))) is None:
            return self.http.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = [{"rfilename": file.name} for file in self.folders[commit].iterdir()]
        return self.http.Response(200, json={"id": name, "sha": commit, "siblings": files})

    def _send(self, name, revision, filename):
        commit = self.commits[name, revision]
        file, headers = self.folders[commit] / filename, {"X-Repo-Commit": commit}
        if not file.exists():
            return self.http.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        headers["ETag"] = hashlib.sha1(content).hexdigest()
        return self.http.Response(200, headers=headers, content=content)


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    """An empty cache, and a hub with nothing on it."""
    real = hub.get_session()
    http = importlib.import_module(type(real).__module__.partition(".")[0])
    mock = MockHub(http)

    def client():
        # The client's own hooks are what refuses requests under HF_HUB_OFFLINE.
        return http.Client(transport=http.MockTransport(mock.answer), event_hooks=real.event_hooks)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT_FACTORY", client)
    hub.close_session()
    yield mock
    hub.close_session()


def scored(name, **options):
    scorer = Scorer(name, **options)
    return scorer.score(TEXTS)["logprob"].to_list(), scorer.provenance


def test_branches_tags_and_commits_load_offline(mock_hub, tiny_model, tmp_path, monkeypatch):
    early = save_model("gpt2", tmp_path / "early", num_hidden_layers=1)
    last = mock_hub.publish("lab/tiny", tiny_model, "main")
    first = mock_hub.publish("lab/tiny", early, "step1", "refs/pr/1")
    online = {one: scored("lab/tiny", revision=one) for one in (None, "step1", "refs/pr/1")}

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for revision, result in online.items():
        assert scored("lab/tiny", revision=revision) == result
    assert scored("lab/tiny", revision=first) == online["step1"]
    for revision, folder, commit in ((None, tiny_model, last), ("step1", early, first)):
        scores, provenance = online[revision]
        assert scores == pytest.approx([*map(Reference(folder).score, TEXTS)], abs=1e-4)
        assert provenance["revision"] == commit
    with pytest.raises(PairscoreError, match=r"revision 'step2'.*only the commits"):
        Scorer("lab/tiny", revision="step2")


def test_an_adapter_its_base_and_another_tokenizer_load_while_the_hub_is_down(
    mock_hub, tiny_model, tmp_path
):
    adapter = save_adapter(tiny_model, tmp_path / "adapter")
    right = adapted_scores(tiny_model, adapter, TEXTS)
    config = json.loads((adapter / "adapter_config.json").read_text())
    config |= {"base_model_name_or_path": "lab/base", "revision": "v1"}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    Reference(tiny_model).tokenizer.save_pretrained(tmp_path / "tokenizer")
    mock_hub.publish("lab/base", tiny_model, "v1")
    mock_hub.publish("lab/adapter", adapter, "main")
    mock_hub.publish("lab/tokenizer", tmp_path / "tokenizer", "main")

    online = scored("lab/adapter", tokenizer="lab/tokenizer")
    mock_hub.is_down = True
    assert scored("lab/adapter", tokenizer="lab/tokenizer") == online
    assert online[0] == pytest.approx(right, abs=1e-4)
    assert len(mock_hub.refused) == 3  # one question about each, and no waiting on retries


def test_a_job_resumes_while_the_hub_is_down(mock_hub, tiny_model, tmp_path, monkeypatch):
    commit = mock_hub.publish("lab/tiny", tiny_model, "main")
    stimuli, output = tmp_path / "stimuli.csv", tmp_path / "scores.csv"
    pl.DataFrame({"text": TEXTS}).write_csv(stimuli)

    monkeypatch.setattr(chunks, "MAX_ROWS", 1)
    run, calls = Engine.run, itertools.count()

    def fail_the_second(*arguments):
        if next(calls):
            raise PairscoreError("the node was lost")
        return run(*arguments)

    with monkeypatch.context() as patch, pytest.raises(PairscoreError, match="node was lost"):
        patch.setattr(Engine, "run", fail_the_second)
        score_files(stimuli, output, model="lab/tiny")

    mock_hub.is_down = True
    summary = score_files(stimuli, output, model="lab/tiny")
    assert (summary.resumed, summary.provenance["revision"]) == (1, commit)
    right = [*map(Reference(tiny_model).score, TEXTS)]
    assert pl.read_csv(output)["logprob"].to_list() == pytest.approx(right, abs=1e-4)
