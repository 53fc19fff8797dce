import re
import signal

import httpx
import pytest

from console.cli import main
from tests.console.demo import dashboard_of, demo

MISSED = r"{}: +[\d.]+% missed the SLA \(([\d,]+) of ([\d,]+) requests\)"


def missed(side, output):
    return [int(n.replace(",", "")) for n in re.search(MISSED.format(side), output).groups()]


def test_it_measures_both_sides_on_the_same_requests():
    with demo("--for", "10s") as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert "\x1b" not in output
    alone, requests = missed("Without Shedder", output)
    helped, same_requests = missed("With Shedder", output)
    assert requests == same_requests
    assert helped < alone
    assert "0 lost, 0 duplicated, 0 altered" in output


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_the_dashboard_and_tidies_up_when_interrupted(ending, tmp_path):
    terminal = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
    with demo("--for", "1h", TMPDIR=str(tmp_path), **terminal) as process:
        assert "<title>" in httpx.get(dashboard_of(process), trust_env=False, timeout=60).text
        process.send_signal(ending)
        output, errors = process.communicate()
    assert (process.returncode, errors) == (130, "")
    assert "Stopped after" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("duration", ["soon", "0s", "2h"])
def test_a_wrong_duration_is_refused(duration, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--for", duration])
    assert "expected a duration" in capsys.readouterr().err
