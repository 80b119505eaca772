import sys
from unittest import mock

import pytest

from dpgen.common.progress import Progress
from dpgen.release.config import load_config
from dpgen.report.uploads import tracked_run


@pytest.fixture
def wandb(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", stand_in := mock.MagicMock())
    with mock.patch.dict("os.environ"):
        yield stand_in


@pytest.mark.parametrize(("live", "fails", "sent"), [(False, 0, 0), (True, 0, 2), (True, 1, 0)])
def test_points_go_out_during_the_run_only_if_asked_and_each_once(
    wandb, live, fails, sent, tmp_path, caplog
):
    run = mock.MagicMock()
    wandb.init.side_effect = [*[OSError("down")] * fails, run]
    config = load_config({"wandb": "offline", "tracking": {"live": live}}, {})
    with tracked_run(config, tmp_path, private=True) as watch:
        for step in (1, 2):
            watch(Progress("gan", step, 2, 0.5, {"generator_loss": 0.7, "unlisted": 1}))
        assert run.log.call_count == sent
    assert [call.args[0]["gan/step"] for call in run.log.call_args_list] == [1, 2]
    assert "unlisted" not in str(run.mock_calls)
    run.finish.assert_called_once_with(0)
    assert ("guarantee does not cover" in caplog.text) == live
