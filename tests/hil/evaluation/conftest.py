import json
import sys

import pytest

from hil.cli.app import main


@pytest.fixture
def hil(monkeypatch, capsys, tmp_path):
    """Runs a command, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hil", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return ended.value.code or 0, json.loads(out) if "--json" in arguments and out else out, err

    return run
