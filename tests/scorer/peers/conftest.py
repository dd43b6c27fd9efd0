import pytest

from bench.harness import write_tasks


@pytest.fixture
def local_tasks(tmp_path, monkeypatch):
    """An lm-eval that knows only two small local tasks, and asks nothing of the network."""
    from lm_eval.tasks import TaskManager

    nouns = ["cat", "owl", "mat", "dog", "rat", "eel", "fox", "hen"]
    pairs = [(f"The {noun} sleeps.", f"The {noun} sleep.") for noun in nouns]
    questions = [(f"I saw the {noun}.", nouns[:4], n % 4) for n, noun in enumerate(nouns)]
    write_tasks(tmp_path, pairs, questions)
    manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
    # Indexing its thousands of tasks, and listing the installed packages, would take the most time.
    monkeypatch.setattr("lm_eval.tasks.TaskManager", lambda **_: manager)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    return manager
