import json

from support.projects import trimtab
from trimtab.doctor.entry import CHECKS


def test_the_doctor_passes_this_machine_and_leaves_only_its_report(tmp_path):
    done = trimtab("doctor", "--json", "--report", "device.txt", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = json.loads(done.stdout)["checks"]
    assert list(dict.fromkeys(check["name"] for check in checks)) == list(CHECKS)
    assert all(check["passed"] for check in checks if check["name"] not in ("gpus", "store"))
    assert [path.name for path in tmp_path.iterdir()] == ["device.txt"]
    assert "PASSED: " in (tmp_path / "device.txt").read_text()
