"""A short, scripted form of `make soak`."""

import soak


def test_kills_in_and_between_saves_change_no_weight_and_no_count(tmp_path):
    soak.write_project(tmp_path / "prepared")
    blows = [soak.Blow("worker 1", 1, 0.1, in_save=True), soak.Blow("all", 3, 0.2, in_save=False)]
    calm = soak.outcome(tmp_path / "prepared", tmp_path / "calm", "average", [])
    assert soak.outcome(tmp_path / "prepared", tmp_path / "struck", "average", blows) == calm
    assert all(digest and len(set(counts)) == 1 and len(counts) == soak.EPOCHS for digest, counts in calm)
    log = (tmp_path / "struck" / "log").read_text()
    assert "worker 1 was killed by SIGKILL" in log and log.count("m-1 resumes from its checkpoint") == 2
