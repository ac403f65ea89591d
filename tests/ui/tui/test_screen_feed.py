import pytest

from regraft.agent.supervisor.screen_feed import ScreenFeed
from tests.support.errands import errand
from tests.support.made import make
from tests.support.notes import REVERSIBLE, offer, refine

pytestmark = pytest.mark.slow


def test_a_note_of_another_folder_shows_only_if_it_is_global(agent, tmp_path):
    agent.configure(REVERSIBLE)
    here, agent.workspace = agent.workspace, tmp_path
    local, shared = offer(agent, "Be brief."), offer(agent, "Be kind.")
    agent.workspace = here
    with agent.talking() as conversation:
        feed = ScreenFeed(conversation)
        refine(agent, "approve", local, folder=tmp_path)
        refine(agent, "approve", shared, "--scope", "global", folder=tmp_path)
        refine(agent, "approve", offer(agent, "Be exact."))
        titles = [change.title for change in feed.changes()]
    assert [title.rpartition(": ")[2] for title in titles] == ["Be kind.", "Be exact."]


def test_a_damaged_version_costs_only_its_diff(agent):
    with agent.talking() as conversation:
        feed = ScreenFeed(conversation)
        conversation.ask(errand(make("double", "return 2 * n", "n: int")))
        history = conversation.dialogue.history
        with history.lock:
            version = history.record.last("promoted").body["active"]
            history.store.db.execute("DELETE FROM blobs WHERE digest = ?", (version,))
        (change,) = feed.changes()
        assert "Add the tool double. It has no diff, since stored object" in change.title
        assert change in feed.past(100)
