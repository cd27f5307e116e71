import json
from dataclasses import dataclass

import pytest

from digline.cli import main


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def digline(project, capfd):
    def run(*arguments):
        capfd.readouterr()
        status = main(arguments)
        return Said(status, *capfd.readouterr())

    return run
